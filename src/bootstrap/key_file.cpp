#include "bootstrap/key_file.hpp"

#include <fmt/ranges.h>
#include <pwd.h>
#include <unistd.h>

#include <filesystem>

#include "base/crypto.hpp"
#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/settings.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLeastKeyLength = 32;

// A launcher may start ranks with an empty environment.
std::string home() {
  if (std::string named = environment("HOME"); !named.empty()) return named;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4 * kKiB> room;
  getpwuid_r(geteuid(), &entry, room.data(), room.size(), &found);
  if (found == nullptr) fail(TUTTI_ERROR_SYSTEM, "this user has no home.");
  return entry.pw_dir;
}

std::string read_key(const fs::path& path) {
  std::error_code ignored;  // what fails here fails again below, with its cause
  if (!fs::exists(path, ignored)) {
    fs::create_directories(path.parent_path(), ignored);
    create_private_file(path, fmt::format("{:02x}\n", fmt::join(crypto::random(), "")));
  }
  std::string key = decode_text(read_file(path, kMiB));
  if ((fs::status(path, ignored).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
      fs::perms::none) {
    fail_argument("others may read or change \"{}\". Delete it, or run chmod 600 on it.",
                  path.string());
  }
  // Editors and copying by hand change the spaces and the ends of lines.
  std::erase_if(key, [](unsigned char letter) { return letter <= ' '; });
  if (key.size() < kLeastKeyLength) {
    fail_argument("\"{}\" holds {} characters, but a key needs {}. Delete it to get a new one.",
                  path.string(), key.size(), kLeastKeyLength);
  }
  return key;
}

}  // namespace

std::string KeyFile::path() const {
  return setting_.empty() ? home() + "/.config/tutti/key" : setting_;
}

std::string KeyFile::read() const {
  try {
    return read_key(path());
  } catch (const Error& error) {
    fail(error.status(),
         "a job that opens a port needs a secret, but the key file gives none: {} TUTTI_KEY_FILE "
         "names another file, and TUTTI_SECRET takes its place.",
         error.what());
  }
}

std::string KeyFile::remedy() const {
  return fmt::format(
      "Copy {} from one host to all the others, or set the same TUTTI_SECRET on every rank.",
      path());
}

}  // namespace tutti
