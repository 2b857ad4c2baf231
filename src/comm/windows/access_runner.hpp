#pragma once

#include <functional>
#include <list>

#include "comm/calls/request.hpp"
#include "transport/keyed_region.hpp"

namespace tutti {

/// The arguments of a call on a window. Its kind and its peer are the Operation's.
struct WindowAccess {
  RemoteAddress at{};
  std::span<std::byte> data;
  std::vector<std::byte> copy;  ///< the data of a put whose caller does not wait
  bool signals = false;         ///< after any data
  /// What a fetch-and-add adds; the count that a wait is for.
  uint64_t value = 0;
  uint64_t before = 0;
  std::shared_ptr<const KeyedRegion> own;  ///< of a wait
  uint64_t issued = 0;                     ///< the channel's count, with these operations
  std::optional<Time> next_probe;          ///< of a wait
};

/// Advances the calls on windows that could not be done at once. Only the driver uses it.
class AccessRunner {
 public:
  /// An error ends this one call, and leaves the communicator usable.
  using Finish = std::function<void(Operation&, const Error*)>;

  AccessRunner(Fabric& fabric, Finish finish) : fabric_(fabric), finish_(std::move(finish)) {}

  void post(Operation& operation);
  /// Says whether anything happened. It throws if a peer has gone.
  bool advance() { return !pending_.empty() && advance_pending(); }

  const std::list<Operation*>& pending() const { return pending_; }
  void clear() { pending_.clear(); }

 private:
  enum class Outcome : uint8_t { pending, done, freed };

  bool advance_pending();
  Outcome look_at_signals(const Operation& operation) const;
  bool finds_peer_freed(const Operation& operation) const;
  Outcome look_at_channel(Operation& operation) const;
  void check_present(int peer) const;

  Fabric& fabric_;
  Finish finish_;
  std::list<Operation*> pending_;
};

/// For a call on a window that `owner` has freed.
Error window_was_freed(int owner);

}  // namespace tutti
