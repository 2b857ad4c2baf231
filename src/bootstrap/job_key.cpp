#include "bootstrap/job_key.hpp"

#include <sys/random.h>

#include <cstring>

#include "base/error.hpp"

namespace tutti {
namespace {

// An id is this mark, whose last byte is the version, then the key, then zeros.
constexpr std::string_view kIdMark{"tutti\0\0\1", 8};

}  // namespace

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

JobKey JobKey::from_id(const tutti_unique_id& id) {
  if (std::memcmp(id.bytes, kIdMark.data(), kIdMark.size()) != 0) {
    fail_argument("the unique id is not one that Tutti made. Pass on all {} of its bytes.",
                  sizeof id);
  }
  JobKey key{};
  std::memcpy(key.words.data(), id.bytes + kIdMark.size(), sizeof key.words);
  return key;
}

tutti_unique_id JobKey::to_id() const {
  tutti_unique_id id{};
  std::memcpy(id.bytes, kIdMark.data(), kIdMark.size());
  std::memcpy(id.bytes + kIdMark.size(), words.data(), sizeof words);
  return id;
}

std::string JobKey::hex() const { return fmt::format("{:016x}{:016x}", words[0], words[1]); }

}  // namespace tutti
