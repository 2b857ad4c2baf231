#include <tutti/seal.h>

#include "api/boundary.hpp"
#include "base/crypto.hpp"
#include "base/packing.hpp"

using namespace tutti;

static_assert(sizeof(tutti_sealed_id) == sizeof(tutti_unique_id) + crypto::kSealBytes);

tutti_status tutti_key_pair_create(tutti_public_key* public_key, tutti_private_key* private_key) {
  return guarded([&] {
    const crypto::Block secret = crypto::random();
    required(public_key, "the public key") =
        std::bit_cast<tutti_public_key>(crypto::public_key_of(secret));
    required(private_key, "the private key") = std::bit_cast<tutti_private_key>(secret);
  });
}

tutti_status tutti_unique_id_seal(const tutti_unique_id* id, const tutti_public_key* key,
                                  tutti_sealed_id* sealed) {
  return guarded([&] {
    const std::string bytes = crypto::seal(pack(required(id, "id")),
                                           std::bit_cast<crypto::Block>(required(key, "the key")));
    std::ranges::copy(bytes, required(sealed, "the sealed id").bytes);
  });
}

tutti_status tutti_unique_id_unseal(const tutti_sealed_id* sealed, const tutti_private_key* key,
                                    tutti_unique_id* id) {
  return guarded([&] {
    const std::optional<std::string> bytes =
        crypto::unseal(pack(required(sealed, "the sealed id")),
                       std::bit_cast<crypto::Block>(required(key, "the key")));
    if (!bytes) fail_argument("the id was sealed for another key, or has been altered.");
    std::ranges::copy(*bytes, required(id, "id").bytes);
  });
}
