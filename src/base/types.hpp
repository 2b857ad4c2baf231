// Names and sizes of the public enumerations. Each table is indexed by its enumeration.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>

namespace tutti {

inline constexpr int kMaxRanks = TUTTI_MAX_RANKS;
inline constexpr int kMaxHostRanks = TUTTI_MAX_RANKS_PER_HOST;
inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

struct DtypeInfo {
  const char* name;
  size_t size;
};

inline constexpr auto kDtypes = std::to_array<DtypeInfo>({
    {"int8", 1},
    {"uint8", 1},
    {"int16", 2},
    {"uint16", 2},
    {"int32", 4},
    {"uint32", 4},
    {"int64", 8},
    {"uint64", 8},
    {"bool", 1},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float8_e4m3", 1},
    {"float8_e5m2", 1},
});

inline constexpr std::array kOpNames = {"sum", "product", "min", "max",       "average",
                                        "and", "or",      "xor", "scaled_sum"};

inline constexpr std::array kKindNames = {"all_reduce",
                                          "reduce",
                                          "broadcast",
                                          "all_gather",
                                          "all_gather_v",
                                          "reduce_scatter",
                                          "reduce_scatter_v",
                                          "all_to_all",
                                          "all_to_all_v",
                                          "all_to_all_matrix",
                                          "gather",
                                          "scatter",
                                          "barrier",
                                          "send",
                                          "recv",
                                          "kernel",
                                          "dispatch",
                                          "combine",
                                          "put",
                                          "get",
                                          "signal",
                                          "wait",
                                          "fetch_add"};

constexpr bool is_known(tutti_dtype dtype) { return static_cast<size_t>(dtype) < kDtypes.size(); }
constexpr bool is_known(tutti_op op) { return static_cast<size_t>(op) < kOpNames.size(); }
constexpr bool is_known(tutti_call_kind kind) {
  return static_cast<size_t>(kind) < kKindNames.size();
}

/// A float of 16 or 8 bits, which reductions accumulate in float32.
constexpr bool is_narrow_float(tutti_dtype dtype) {
  return dtype >= TUTTI_FLOAT16 && kDtypes[dtype].size < sizeof(float);
}

constexpr const char* name_of(tutti_dtype dtype) {
  return is_known(dtype) ? kDtypes[dtype].name : "unknown";
}
constexpr const char* name_of(tutti_op op) { return is_known(op) ? kOpNames[op] : "unknown"; }
constexpr const char* name_of(tutti_call_kind kind) {
  return is_known(kind) ? kKindNames[kind] : "unknown";
}

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }
constexpr size_t round_down(size_t value, size_t step) { return value / step * step; }

}  // namespace tutti
