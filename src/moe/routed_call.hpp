// A dispatch or a combine, from its arguments to the calls that a communicator runs.
#pragma once

#include "comm/communicator.hpp"
#include "moe/schedule.hpp"

namespace tutti::moe {

/// The programs that one communicator has needed. Any thread may use this.
class Programs {
 public:
  UserProgram& get(Communicator& communicator, const RoutedForm& form);

 private:
  std::mutex mutex_;
  std::map<RoutedForm, UserProgram*> known_;
};

struct RoutedCall {
  /// Throws if an argument is bad.
  RoutedCall(const Communicator& communicator, const Routing& routing, tutti_call_kind kind,
             const tutti_moe_call& given);

  void check_buffers() const;
  /// They are one collective, after another that gathers the weights if there are any.
  std::vector<Call> calls(Communicator& communicator, Programs& programs,
                          const Routing& routing) const;

  Shape shape;
  std::span<const std::byte> in;
  std::span<std::byte> out;
  std::span<const float> weights;
};

}  // namespace tutti::moe
