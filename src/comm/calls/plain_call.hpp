#pragma once

#include <memory>

#include "comm/calls/call.hpp"

namespace tutti {

/// Turns a call into one that the programs for several hosts can run. They reduce in steps, so an
/// average or a scaled sum becomes a plain sum with work before and after it; and they receive
/// straight into the output, so an all-to-all in place gets a copy of its input.
class PlainCall {
 public:
  PlainCall(const Call& call, int ranks);

  const Engine::Launch& launch() const { return launch_; }
  /// Of a reduction.
  Combiner combiner() const { return {dtype_, op_, terms_}; }
  /// Once the program has ended.
  void finish(const Call& call) const;

 private:
  void make_sum(const Call& call);
  /// Gives the launch buffers of its own, with `growth` times the bytes.
  void widen(tutti_dtype dtype, size_t growth);

  int ranks_;
  int terms_;  // what an average divides by
  // What the program reduces.
  tutti_dtype dtype_;
  tutti_op op_;
  Engine::Launch launch_;

  std::unique_ptr<std::byte[]> input_;
  std::unique_ptr<std::byte[]> output_;
  std::vector<uint64_t> tables_;
};

}  // namespace tutti
