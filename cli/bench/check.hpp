#pragma once

#include <tutti/tutti.h>

#include <stdexcept>

namespace tutti::bench {

inline void check(tutti_status status) {
  if (status != TUTTI_OK) [[unlikely]]
    throw std::runtime_error(tutti_last_error());
}

}  // namespace tutti::bench
