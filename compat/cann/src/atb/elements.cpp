#include "atb/elements.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tutti::cann {
namespace {

/// `bits` shifted right, to nearest even.
uint32_t shift_rounding(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

struct Bfloat16 {
  Bfloat16() = default;
  explicit Bfloat16(float value)
      : bits(std::isnan(value) ? 0x7fc0 : shift_rounding(std::bit_cast<uint32_t>(value), 16)) {}
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

struct Float16 {
  static constexpr uint32_t kRebias = (127 - 15) << 23;
  static constexpr uint16_t kInfinity = 0x7c00;

  Float16() = default;
  explicit Float16(float value) : bits(std::signbit(value) ? 0x8000 : 0) {
    const float size = std::abs(value);
    if (std::isnan(value)) {
      bits = 0x7e00;
    } else if (size >= 0x1p16F) {
      bits |= kInfinity;
    } else if (size >= 0x1p-14F) {
      bits |= shift_rounding(std::bit_cast<uint32_t>(size) - kRebias, 13);
    } else {
      bits |= std::lrint(size * 0x1p24F);
    }
  }

  explicit operator float() const {
    const uint32_t code = bits & 0x7fffU;
    float size = std::bit_cast<float>((code << 13) + kRebias);
    if (code < 0x400) size = static_cast<float>(code) * 0x1p-24F;
    if (code >= kInfinity) size = code == kInfinity ? INFINITY : NAN;
    return code != bits ? -size : size;
  }

  uint16_t bits;
};

/// Calls `visit` with a value of the type, and says whether it is one of these.
bool visit_float(aclDataType type, auto visit) {
  if (type == ACL_FLOAT) return visit(float{}), true;
  if (type == ACL_FLOAT16) return visit(Float16{}), true;
  if (type == ACL_BF16) return visit(Bfloat16{}), true;
  return false;
}

bool visit_integer(aclDataType type, auto visit) {
  if (type == ACL_INT8) return visit(int8_t{}), true;
  if (type == ACL_UINT8) return visit(uint8_t{}), true;
  if (type == ACL_INT16) return visit(int16_t{}), true;
  if (type == ACL_INT32) return visit(int32_t{}), true;
  if (type == ACL_INT64) return visit(int64_t{}), true;
  return false;
}

template <class T, class Wide>
T narrowed(Wide value) {
  using Limits = std::numeric_limits<T>;
  if constexpr (!std::is_integral_v<T>) {
    return T(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<Wide>) {
    return static_cast<T>(value);
  } else {
    if (value >= static_cast<float>(Limits::max())) return Limits::max();
    if (value <= static_cast<float>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<T>(value);
  }
}

}  // namespace

bool is_float_type(aclDataType type) {
  return visit_float(type, [](auto) {});
}

bool is_integer_type(aclDataType type) {
  return visit_integer(type, [](auto) {});
}

// Elements are copied as bytes, since nothing makes a user align a tensor.
template <class Wide>
void load_elements(aclDataType type, const void* data, size_t first, size_t step,
                   std::span<Wide> values) {
  const auto load = [&](auto element) {
    const char* from = static_cast<const char*>(data) + first * sizeof element;
    for (size_t at = 0; at < values.size(); ++at) {
      std::memcpy(&element, from + at * step * sizeof element, sizeof element);
      values[at] = static_cast<Wide>(element);  // NOLINT(bugprone-signed-char-misuse): a number
    }
  };
  if constexpr (std::is_integral_v<Wide>) {
    visit_integer(type, load);
  } else {
    visit_float(type, load);
  }
}

template <class Wide>
void store_elements(aclDataType type, void* data, size_t first, std::span<const Wide> values) {
  const auto store = [&]<class T>(T element) {
    char* to = static_cast<char*>(data) + first * sizeof element;
    for (size_t at = 0; at < values.size(); ++at) {
      element = narrowed<T>(values[at]);
      std::memcpy(to + at * sizeof element, &element, sizeof element);
    }
  };
  if (!visit_float(type, store)) visit_integer(type, store);
}

template void load_elements(aclDataType, const void*, size_t, size_t, std::span<float>);
template void load_elements(aclDataType, const void*, size_t, size_t, std::span<int64_t>);
template void store_elements(aclDataType, void*, size_t, std::span<const float>);
template void store_elements(aclDataType, void*, size_t, std::span<const int64_t>);

}  // namespace tutti::cann
