// The serialised format, which docs/launch.md defines.

#include <array>

#include "base/error.hpp"
#include "program/text.hpp"
#include "tasks/launch/description.hpp"

namespace tutti::launch {
namespace {

// As in PNG, the first and last bytes show a file that has been copied as text.
constexpr std::string_view kMagic = "\x89TUTTI\r\n";
constexpr uint32_t kVersion = 1;
constexpr uint32_t kAbsent = UINT32_MAX;
constexpr size_t kWordBytes = 4;
constexpr size_t kHeaderBytes = kMagic.size() + 2 * kWordBytes;

uint32_t crc32(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) != 0 ? 0xedb88320 : 0);
      table[byte] = rest;
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = kTable[static_cast<uint8_t>(crc ^ byte)] ^ (crc >> 8);
  return ~crc;
}

void put_word(std::string& out, size_t word) {
  for (size_t i = 0; i < kWordBytes; ++i) out += static_cast<char>(word >> (8 * i));
}

void put_text(std::string& out, const std::optional<std::string>& text) {
  put_word(out, text ? text->size() : kAbsent);
  if (text) out += *text;
}

void put_tasks(std::string& out, std::span<const Description> tasks) {
  put_word(out, tasks.size());
  for (const Description& task : tasks) {
    put_word(out, task.kind);
    put_word(out, task.stream);
    put_word(out, task.block_dim);
    put_text(out, task.format);
    put_text(out, task.library);
    put_text(out, task.symbol);
    put_word(out, task.groups.size());
    for (const std::string& group : task.groups) put_text(out, group);
    const auto& program = task.program.program;
    put_text(out, program ? std::optional(program::to_text(*program)) : std::nullopt);
    put_tasks(out, task.parts);
    if (kHeaderBytes + out.size() + kWordBytes > kMostListBytes) {
      fail_argument("the list would take over {} MiB. Split it.", kMostListBytes / kMiB);
    }
  }
}

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }

  uint32_t word() {
    const std::string_view bytes = take(kWordBytes);
    uint32_t word = 0;
    for (size_t i = 0; i < kWordBytes; ++i) {
      word |= uint32_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
    }
    return word;
  }

  std::vector<Description> tasks(size_t most, size_t most_parts, const char* what) {
    std::vector<Description> list(checked_count(word(), most, what));
    for (Description& task : list) {
      task.kind = static_cast<tutti_launch_kind>(word());
      task.stream = word();
      task.block_dim = word();
      task.format = text();
      task.library = text();
      task.symbol = text();
      task.groups.resize(checked_count(word(), kMostGroups, "groups"));
      for (std::string& group : task.groups) group = text().value_or("");
      if (const auto source = text()) task.program = {program::from_text(*source, "its program")};
      task.parts = tasks(most_parts, 0, most_parts != 0 ? "parts" : "parts in a part");
    }
    return list;
  }

 private:
  std::string_view take(size_t bytes) {
    if (bytes > rest_.size()) fail_argument("a field runs past the end.");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::optional<std::string> text() {
    const uint32_t length = word();
    return length != kAbsent ? std::optional(std::string(take(length))) : std::nullopt;
  }

  std::string_view rest_;
};

// What lies between the header and the checksum, once both are found right.
std::string_view body_of(std::string_view bytes) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) {
    fail_argument("these bytes do not start as a list does. Were they copied as text?");
  }
  if (bytes.size() < kHeaderBytes) fail_argument("they are cut short, at {} bytes.", bytes.size());
  Reader header(bytes.substr(kMagic.size()));
  const uint32_t version = header.word();
  const size_t length = header.word();
  if (version > kVersion) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "their format is version {}, and this Tutti reads up to {}. Upgrade the library.", version,
         kVersion);
  }
  if (version == 0 || length < kHeaderBytes + kWordBytes || length > kMostListBytes) {
    fail_argument("their header is damaged: it gives version {} and {} bytes.", version, length);
  }
  if (bytes.size() < length) {
    fail_argument("they are cut short, at {} bytes of {}.", bytes.size(), length);
  }
  if (bytes.size() > length) fail_argument("{} bytes follow their end.", bytes.size() - length);
  const std::string_view summed = bytes.substr(0, length - kWordBytes);
  if (Reader(bytes.substr(summed.size())).word() != crc32(summed)) {
    fail_argument("they are damaged: the checksum is wrong. Serialise them again.");
  }
  return summed.substr(kHeaderBytes);
}

}  // namespace

std::string to_bytes(std::span<const Description> list) {
  std::string body;
  put_tasks(body, list);
  std::string out(kMagic);
  put_word(out, kVersion);
  put_word(out, kHeaderBytes + body.size() + kWordBytes);
  out += body;
  put_word(out, crc32(out));
  return out;
}

std::vector<Description> from_bytes(std::string_view bytes) try {
  Reader reader(body_of(bytes));
  std::vector<Description> list = reader.tasks(kMostTasks, kMostParts, "tasks");
  if (!reader.at_end()) fail_argument("bytes follow the last task.");
  validate(list);
  return list;
} catch (const Error& error) {
  throw error.within("cannot read launch descriptions");
}

}  // namespace tutti::launch
