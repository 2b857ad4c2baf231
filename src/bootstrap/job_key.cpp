#include "bootstrap/job_key.hpp"

#include <sys/random.h>

#include "base/error.hpp"

namespace tutti {

JobKey JobKey::random() {
  JobKey key{};
  if (getentropy(key.words.data(), sizeof key.words) != 0) fail_errno("get random bytes");
  return key;
}

JobKey JobKey::from_name(std::string_view name) {
  // 128-bit FNV-1a.
  constexpr __uint128_t kPrime = (__uint128_t{1} << 88) + 0x13b;
  __uint128_t hash = __uint128_t{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const char letter : name) hash = (hash ^ static_cast<unsigned char>(letter)) * kPrime;
  return {{static_cast<uint64_t>(hash >> 64), static_cast<uint64_t>(hash)}};
}

std::string JobKey::hex() const { return fmt::format("{:016x}{:016x}", words[0], words[1]); }

}  // namespace tutti
