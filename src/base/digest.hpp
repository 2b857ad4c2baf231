#pragma once

#include <bit>
#include <cstdint>

namespace tutti {

/// Tells apart what differs by accident. It is no defence against design.
class Digest {
 public:
  template <class... Numbers>
  void add(Numbers... numbers) {
    ((hash_ = std::rotl(hash_ ^ static_cast<uint64_t>(numbers), 29) * 0x9e3779b97f4a7c15 + 1), ...);
  }
  uint64_t value() const { return hash_; }

 private:
  uint64_t hash_ = 0;
};

}  // namespace tutti
