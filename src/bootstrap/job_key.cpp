#include "bootstrap/job_key.hpp"

#include <sodium.h>
#include <sys/random.h>

#include "base/error.hpp"

namespace tutti {

JobKey JobKey::random() {
  JobKey key{};
  if (getentropy(key.words.data(), sizeof key.words) != 0) fail_errno("get random bytes");
  return key;
}

JobKey JobKey::from_name(std::string_view name) {
  JobKey key{};
  crypto_generichash(reinterpret_cast<uint8_t*>(key.words.data()), sizeof key.words,
                     reinterpret_cast<const uint8_t*>(name.data()), name.size(), nullptr, 0);
  return key;
}

std::string JobKey::hex() const { return fmt::format("{:016x}{:016x}", words[0], words[1]); }

}  // namespace tutti
