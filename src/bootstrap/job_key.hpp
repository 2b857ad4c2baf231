#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

/// Tells one meeting of ranks from all others. It is a name, not a secret: the kernel's word on
/// a peer's user keeps strangers out of a host, and the handshake out of the network.
struct JobKey {
  std::array<uint64_t, 2> words;

  static JobKey random();
  /// By SHA-256, so that a key which is shown gives away none that it was derived from.
  static JobKey from_name(std::string_view name);

  std::string hex() const;
  bool operator==(const JobKey&) const = default;
};

}  // namespace tutti
