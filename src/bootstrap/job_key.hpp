#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

/// Tells one meeting of ranks from all others. It is a name, not a secret: the kernel's word on
/// a peer's user is what keeps strangers out.
struct JobKey {
  std::array<uint64_t, 2> words;

  static JobKey random();
  static JobKey from_name(std::string_view name);
  static JobKey from_id(const tutti_unique_id& id);

  tutti_unique_id to_id() const;
  std::string hex() const;
};

}  // namespace tutti
