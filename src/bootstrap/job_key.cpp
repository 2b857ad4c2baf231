#include "bootstrap/job_key.hpp"

#include <bit>

#include "base/crypto.hpp"
#include "base/error.hpp"

namespace tutti {

namespace {

JobKey first_half_of(const crypto::Block& block) {
  return std::bit_cast<std::array<JobKey, 2>>(block)[0];
}

}  // namespace

JobKey JobKey::random() { return first_half_of(crypto::random()); }

JobKey JobKey::from_name(std::string_view name) { return first_half_of(crypto::hash(name)); }

std::string JobKey::hex() const { return fmt::format("{:016x}{:016x}", words[0], words[1]); }

}  // namespace tutti
