// A rank with nothing but a window and channels.
#pragma once

#include <sched.h>

#include <algorithm>
#include <random>

#include "support/ranks.hpp"
#include "transport/fabric.hpp"

namespace tutti::test {

// The part of each window that the tests use: a word for each rank to signal, and then data. It
// lies in the staging memory, since the network's thread keeps its news in the part before that.
inline constexpr WindowLayout kLayout(1, WindowLayout::kOneHostStaging);
inline constexpr size_t kWords = kLayout.half_offset(0);
inline constexpr size_t kData = kWords + 4 * kKiB;
inline constexpr size_t kDataBytes = kMiB;
static_assert(kData + kDataBytes <= kLayout.half_offset(1));
constexpr size_t word_of(int rank) { return kWords + rank * sizeof(uint64_t); }

/// One rank's window, and its channels to all ranks.
class ChannelEnd {
 public:
  ChannelEnd(const BootstrapConfig& config, Transport transport)
      : settings_{.transport = transport, .network = transport},
        fabric_(config, {settings_, kTimeout.count(), SIZE_MAX, false, [] {}}) {}

  std::byte* window() { return fabric_.host().window_bytes(fabric_.rank()); }
  Fabric& fabric() { return fabric_; }
  Host& host() { return fabric_.host(); }
  Channel& to(int peer) { return fabric_.channel(peer); }
  /// As the driver sleeps: `last_look` runs once signals would wake it, and may keep it awake.
  void sleep(Time deadline, const std::function<bool()>& last_look) {
    fabric_.sleep(Host::kAnyone, deadline, last_look);
  }

 private:
  Settings settings_;
  Fabric fabric_;
};

using Bytes = std::vector<std::byte>;

inline Bytes pattern(size_t bytes, uint64_t seed) {
  std::minstd_rand random(seed + 1);
  Bytes data(bytes);
  for (std::byte& byte : data) byte = static_cast<std::byte>(random() >> 8 | 1);
  return data;
}

inline bool holds(const std::byte* memory, const Bytes& data) {
  return std::equal(data.begin(), data.end(), memory);
}

inline Channel::Status flush(Channel& channel) {
  while (!channel.idle()) sched_yield();
  return channel.flush(channel.issued());
}

inline void put(Channel& channel, size_t offset, const Bytes& data) {
  channel.put(RemoteAddress::in_window(offset), data);
}

inline void signal(Channel& channel, int from, uint64_t value) {
  channel.signal(word_of(from), Channel::Signal::store, value);
  flush(channel);
}

inline uint64_t signalled(ChannelEnd& end, int from) {
  return reinterpret_cast<std::atomic<uint64_t>*>(end.window() + word_of(from))->load();
}

// A lost wake-up outlasts the test's time limit.
inline void await(ChannelEnd& end, int from, uint64_t value) {
  const auto reached = [&] { return signalled(end, from) >= value; };
  while (!reached()) end.sleep(after(2 * kTimeLimit.count()), reached);
}

}  // namespace tutti::test
