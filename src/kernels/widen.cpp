#include "kernels/widen.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include "base/types.hpp"

namespace tutti {
namespace {

bool is_float(tutti_dtype dtype) {
  return dtype == TUTTI_FLOAT16 || dtype == TUTTI_BFLOAT16 || dtype == TUTTI_FLOAT32;
}

bool takes_part(tutti_dtype dtype) {
  return is_float(dtype) || dtype == TUTTI_INT8 || dtype == TUTTI_UINT8 || dtype == TUTTI_INT16 ||
         dtype == TUTTI_INT32;
}

float from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  float size =
      std::ldexp(static_cast<float>(exponent == 0 ? 2 * fraction : 1024 + fraction), exponent - 25);
  if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
  return bits >> 15 != 0 ? -size : size;
}

// Only whole numbers below 256 come here, so nothing is rounded.
uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (value == 0) return 0;
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112U << 23)) >> 13);
}

template <class From, class To>
void convert(std::byte* to, const std::byte* from, size_t count, auto decode, auto encode) {
  for (size_t i = 0; i < count; ++i) {
    From narrow{};
    std::memcpy(&narrow, from + i * sizeof narrow, sizeof narrow);
    const auto wide = static_cast<To>(encode(static_cast<float>(decode(narrow))));
    std::memcpy(to + i * sizeof wide, &wide, sizeof wide);
  }
}

constexpr auto kAsItIs = [](auto value) { return value; };

// Every narrow value is a float32 too, so that is the way between any two types.
template <class From>
void widen_from(std::byte* to, tutti_dtype type, const std::byte* from, size_t count, auto decode) {
  if (type == TUTTI_INT16) return convert<From, int16_t>(to, from, count, decode, kAsItIs);
  if (type == TUTTI_INT32) return convert<From, int32_t>(to, from, count, decode, kAsItIs);
  if (type == TUTTI_FLOAT32) return convert<From, float>(to, from, count, decode, kAsItIs);
  if (type == TUTTI_FLOAT16) return convert<From, uint16_t>(to, from, count, decode, to_float16);
  convert<From, uint16_t>(to, from, count, decode,
                          [](float value) { return std::bit_cast<uint32_t>(value) >> 16; });
}

}  // namespace

bool can_widen(tutti_dtype from, tutti_dtype to) {
  return takes_part(from) && takes_part(to) && kDtypes[to].size > kDtypes[from].size &&
         (is_float(to) || !is_float(from));
}

void widen(std::byte* to, tutti_dtype to_type, const std::byte* from, tutti_dtype from_type,
           size_t count) {
  if (from_type == TUTTI_INT8) return widen_from<int8_t>(to, to_type, from, count, kAsItIs);
  if (from_type == TUTTI_UINT8) return widen_from<uint8_t>(to, to_type, from, count, kAsItIs);
  if (from_type == TUTTI_INT16) return widen_from<int16_t>(to, to_type, from, count, kAsItIs);
  if (from_type == TUTTI_FLOAT16)
    return convert<uint16_t, float>(to, from, count, from_float16, kAsItIs);
  convert<uint16_t, uint32_t>(to, from, count, kAsItIs,
                              [](float bits) { return static_cast<uint32_t>(bits) << 16; });
}

}  // namespace tutti
