// Plain structs and errors as bytes, for ranks that have proved to run the same protocol.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace tutti {

static_assert(std::endian::native == std::endian::little, "ranks exchange numbers as they are");

template <class T>
std::string pack(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>,
                "padding would leak memory's contents");
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Takes a T off the front, if `bytes` are enough.
template <class T>
std::optional<T> unpack(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

inline std::string pack(const Error& error) {
  constexpr size_t kMostText = 2000;
  return pack(error.status()) + pack(error.culprit()) +
         std::string(std::string_view(error.what()).substr(0, kMostText));
}

/// Empty unless it is a failure among `ranks` ranks.
inline std::optional<Error> unpack_error(std::string_view bytes, int ranks) {
  const auto status = unpack<tutti_status>(bytes);
  const auto culprit = unpack<int>(bytes);
  if (!status || !culprit || *status <= TUTTI_OK || *culprit < -1) return std::nullopt;
  return Error(*status, std::string(bytes), *culprit < ranks ? *culprit : -1);
}

}  // namespace tutti
