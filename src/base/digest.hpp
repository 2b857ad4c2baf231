#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tutti {

/// Reduces a list of integers to 64 bits. Two lists that differ by accident get the same value with
/// a chance of 2^-64, however alike they are. It is no defence against design.
class Digest {
 public:
  // Clang can use it in a constant expression only if it comes before the constructor.
  template <class... Numbers>
  requires((std::is_integral_v<Numbers> ||
            std::is_enum_v<Numbers>)&&...) constexpr Digest& add(Numbers... numbers) {
    ((hash_ = mix(hash_ ^ static_cast<uint64_t>(numbers))), ...);
    return *this;
  }

  /// The subject keeps apart lists that hold the same numbers with different meanings.
  constexpr explicit Digest(std::string_view subject) {
    add(subject.size());
    for (const char letter : subject) add(static_cast<unsigned char>(letter));
  }

  /// Never 0, which stands for no digest.
  constexpr uint64_t value() const { return hash_ != 0 ? hash_ : 1; }

 private:
  // This is a step of SplitMix64: a bijection in which each input bit flips about half of the
  // output bits, so no later number can undo a difference in an earlier one except by chance.
  static constexpr uint64_t mix(uint64_t word) {
    word += 0x9e3779b97f4a7c15;
    word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
    word = (word ^ word >> 27) * 0x94d049bb133111eb;
    return word ^ word >> 31;
  }

  uint64_t hash_ = 0;
};

/// What the ranks of a collective must agree on beyond its signature and count. Either may be 0.
struct CallDigests {
  uint64_t program = 0;    ///< of a user's program
  uint64_t arguments = 0;  ///< of an array of counts, or the shape of a call made of several steps

  bool operator==(const CallDigests&) const = default;
};

}  // namespace tutti
