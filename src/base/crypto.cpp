#include "base/crypto.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/kdf.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <mutex>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/packing.hpp"

namespace tutti::crypto {
namespace {

using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;
using KeyContext = std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)>;
using Cipher = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

constexpr int kTagBytes = kSealBytes - sizeof(Block);

struct Users {
  std::shared_mutex mutex;
  bool is_over = false;
};

// OpenSSL frees nothing at exit if we are the first to start it, and from version 4 on.
bool start() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
#if OPENSSL_VERSION_MAJOR < 4
  OPENSSL_atexit([] {
    auto& users = per_process<Users>();
    const std::lock_guard lock(users.mutex);
    users.is_over = true;
  });
#endif
  return true;
}

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.empty() ? "" : text.data());
}

int length_of(std::string_view text) { return static_cast<int>(text.size()); }

Use use_or_fail() {
  Use use;
  if (!use) fail(TUTTI_ERROR_SYSTEM, "OpenSSL has shut down, since the process is exiting.");
  return use;
}

Key load_private_key(const Block& block) {
  return {EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, nullptr, block.data(), block.size()),
          EVP_PKEY_free};
}

// Empty if the public key is one of the few that would give everybody the same result.
std::optional<Block> agree_on_secret(const Block& private_key, const Block& public_key) {
  const Use use = use_or_fail();
  const Key own = load_private_key(private_key);
  const Key other(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, public_key.data(), public_key.size()),
      EVP_PKEY_free);
  const KeyContext context(EVP_PKEY_CTX_new(own.get(), nullptr), EVP_PKEY_CTX_free);
  check(other && context && EVP_PKEY_derive_init(context.get()) > 0, "load a key");
  Block secret;
  size_t length = secret.size();
  if (EVP_PKEY_derive_set_peer(context.get(), other.get()) > 0 &&
      EVP_PKEY_derive(context.get(), secret.data(), &length) > 0) {
    return secret;
  }
  ERR_clear_error();
  return std::nullopt;
}

Block sealing_key(const Block& secret, const Block& senders, const Block& receivers) {
  return derive_key(text_of(secret), pack(senders) + pack(receivers), "tutti seal");
}

// In place. A key serves one message, so the nonce may be constant. False if the tag is wrong.
bool run_cipher(const Block& key, bool encrypts, std::string& text, std::string& tag) {
  const Use use = use_or_fail();
  constexpr std::array<uint8_t, 12> kNonce{};
  const Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  auto* data = reinterpret_cast<uint8_t*>(text.data());
  const auto pass_tag = [&](int way) {
    return EVP_CIPHER_CTX_ctrl(cipher.get(), way, kTagBytes, tag.data()) > 0;
  };
  int length = 0;
  check(cipher &&
            EVP_CipherInit_ex(cipher.get(), EVP_aes_256_gcm(), nullptr, key.data(), kNonce.data(),
                              encrypts ? 1 : 0) > 0 &&
            EVP_CipherUpdate(cipher.get(), data, &length, data, length_of(text)) > 0 &&
            (encrypts || pass_tag(EVP_CTRL_AEAD_SET_TAG)),
        "run AES");
  return EVP_CipherFinal_ex(cipher.get(), data + length, &length) > 0 &&
         (!encrypts || pass_tag(EVP_CTRL_AEAD_GET_TAG));
}

}  // namespace

Use::Use() {
  [[maybe_unused]] static const bool started = start();
  auto& users = per_process<Users>();
  lock_ = std::shared_lock(users.mutex);
  if (users.is_over) lock_.unlock();
}

void check(bool done, const char* action) {
  if (done) return;
  // OpenSSL's own reason seldom shows that.
  if (errno == ENOMEM) {
    ERR_clear_error();
    throw std::bad_alloc();
  }
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  fail(TUTTI_ERROR_SYSTEM, "OpenSSL cannot {}: {}. Check its configuration.", action,
       reason != nullptr ? reason : "it gives no reason");
}

// From the kernel, which needs no care after a fork.
Block random() {
  Block block;
  if (getentropy(block.data(), block.size()) != 0) fail_errno("get random bytes");
  return block;
}

Block hash(std::string_view text) {
  const Use use = use_or_fail();
  Block digest;
  check(EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_sha256(), nullptr) > 0,
        "hash");
  return digest;
}

Block derive_key(std::string_view secret, std::string_view salt, std::string_view purpose) {
  const Use use = use_or_fail();
  const KeyContext context(EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  Block key;
  size_t length = key.size();
  check(context && EVP_PKEY_derive_init(context.get()) > 0 &&
            EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) > 0 &&
            EVP_PKEY_CTX_set1_hkdf_key(context.get(), bytes_of(secret), length_of(secret)) > 0 &&
            EVP_PKEY_CTX_set1_hkdf_salt(context.get(), bytes_of(salt), length_of(salt)) > 0 &&
            EVP_PKEY_CTX_add1_hkdf_info(context.get(), bytes_of(purpose), length_of(purpose)) > 0 &&
            EVP_PKEY_derive(context.get(), key.data(), &length) > 0,
        "derive a key");
  return key;
}

Block sign(const Block& key, std::string_view text) {
  const Use use = use_or_fail();
  Block signature;
  check(HMAC(EVP_sha256(), key.data(), sizeof key, bytes_of(text), text.size(), signature.data(),
             nullptr) != nullptr,
        "sign");
  return signature;
}

bool is_same(const Block& a, const Block& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Block public_key_of(const Block& private_key) {
  const Use use = use_or_fail();
  const Key key = load_private_key(private_key);
  Block public_key;
  size_t length = public_key.size();
  check(key && EVP_PKEY_get_raw_public_key(key.get(), public_key.data(), &length) > 0,
        "make a key pair");
  return public_key;
}

std::string seal(std::string_view text, const Block& public_key) {
  const Block own = random();
  const Block senders = public_key_of(own);
  const std::optional<Block> secret = agree_on_secret(own, public_key);
  if (!secret) fail_argument("the public key is not one of a key pair.");
  std::string body(text);
  std::string tag(kTagBytes, '\0');
  check(run_cipher(sealing_key(*secret, senders, public_key), true, body, tag), "encrypt");
  return pack(senders) + tag + body;
}

std::optional<std::string> unseal(std::string_view sealed, const Block& private_key) {
  const std::optional<Block> senders = unpack<Block>(sealed);
  if (!senders || sealed.size() < kTagBytes) return std::nullopt;
  const std::optional<Block> secret = agree_on_secret(private_key, *senders);
  std::string tag(sealed.substr(0, kTagBytes));
  std::string body(sealed.substr(kTagBytes));
  if (secret &&
      run_cipher(sealing_key(*secret, *senders, public_key_of(private_key)), false, body, tag)) {
    return body;
  }
  return std::nullopt;
}

}  // namespace tutti::crypto
