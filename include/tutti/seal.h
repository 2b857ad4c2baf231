/* Passing a unique id by a way that others can read, such as a key-value store. Each rank makes a
 * key pair and publishes the public key. Whoever made the id seals it for each of those. This
 * stops a reader, but not a writer, who could publish a key of their own. */
#ifndef TUTTI_SEAL_H
#define TUTTI_SEAL_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All three are plain bytes. */
typedef struct tutti_public_key {
  unsigned char bytes[32];
} tutti_public_key;

typedef struct tutti_private_key {
  unsigned char bytes[32];
} tutti_private_key;

typedef struct tutti_sealed_id {
  unsigned char bytes[176];
} tutti_sealed_id;

TUTTI_API tutti_status tutti_key_pair_create(tutti_public_key* public_key,
                                             tutti_private_key* private_key);
TUTTI_API tutti_status tutti_unique_id_seal(const tutti_unique_id* id, const tutti_public_key* key,
                                            tutti_sealed_id* sealed);
/* TUTTI_ERROR_INVALID_ARGUMENT if it was sealed for another key, or has been altered. */
TUTTI_API tutti_status tutti_unique_id_unseal(const tutti_sealed_id* sealed,
                                              const tutti_private_key* key, tutti_unique_id* id);

#ifdef __cplusplus
}
#endif

#endif
