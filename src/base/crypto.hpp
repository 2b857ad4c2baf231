// The cryptography that Tutti needs beside TLS. All of it is OpenSSL's.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>

namespace tutti::crypto {

/// A key, a hash or a signature.
using Block = std::array<uint8_t, 32>;

inline std::string_view text_of(const Block& block) {
  return {reinterpret_cast<const char*>(block.data()), block.size()};
}

Block random();
/// SHA-256.
Block hash(std::string_view text);
/// HKDF with SHA-256. Keys for different purposes tell nothing of each other, nor of the secret.
Block derive_key(std::string_view secret, std::string_view salt, std::string_view purpose);
/// HMAC with SHA-256.
Block sign(const Block& key, std::string_view text);
/// Its time does not tell where they differ.
bool is_same(const Block& a, const Block& b);

/// X25519. Any random block is a private key.
Block public_key_of(const Block& private_key);
/// How much longer than its text a sealed message is.
inline constexpr size_t kSealBytes = sizeof(Block) + 16;
/// Encrypts for the holder of one private key, with a key pair that is used once, and AES-GCM.
std::string seal(std::string_view text, const Block& public_key);
/// Empty if it was sealed for another key, or has been altered.
std::optional<std::string> unseal(std::string_view sealed, const Block& private_key);

/// OpenSSL may free its state when the process exits, while our threads still run. So hold one of
/// these around every call into it, and make none if it is false.
class Use {
 public:
  Use();
  explicit operator bool() const { return lock_.owns_lock(); }

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

/// Throws "OpenSSL cannot <action>", with its reason, unless `done`.
void check(bool done, const char* action);

}  // namespace tutti::crypto
