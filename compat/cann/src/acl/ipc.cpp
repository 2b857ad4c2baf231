// Memory that is shared with another process by a key.
//
// A key names a ticket: a small memory file of the exporter's that says where the range lies. The
// importer opens both files through /proc, and holds a shared lock on the ticket for as long as it
// maps the range. So the exporter can tell when the block may be reused, even if an importer dies.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <list>
#include <random>
#include <sstream>
#include <utility>

#include "acl/codes.hpp"
#include "acl/device.hpp"

namespace tutti::cann {
namespace {

class File {
 public:
  /// Takes the result of a system call; -1 fails with "cannot <action>".
  File(int fd, const char* action) : fd_(fd) {
    if (fd < 0) fail_system(action);
  }
  File(const File&) = delete;
  ~File() { close(fd_); }

  int get() const { return fd_; }

 private:
  int fd_;
};

struct Ticket {
  int64_t file;
  uint64_t offset;
  uint64_t bytes;
};

struct Export {
  Export(const BlockPtr& of_block, uint64_t nonce);

  /// An importer that comes later finds the ticket empty.
  void close() {
    if (std::exchange(open, false) && ftruncate(ticket.get(), 0) != 0) fail_system("close a key");
  }

  std::weak_ptr<Block> block;
  std::shared_ptr<void> storage;
  File ticket;
  std::string key;
  bool open = true;
};

struct Keys {
  std::mutex mutex;
  std::list<Export> exports;
  std::multimap<std::string, BlockPtr> imports;
};

std::string ticket_name(uint64_t nonce) { return fmt::format("tutti-key-{:016x}", nonce); }

Export::Export(const BlockPtr& of_block, uint64_t nonce)
    : block(of_block),
      storage(of_block->storage),
      ticket(memfd_create(ticket_name(nonce).c_str(), MFD_CLOEXEC), "make a key"),
      key(fmt::format("{}-{}-{:016x}", getpid(), ticket.get(), nonce)) {}

Ticket ticket_for(const Block& block, const void* address, size_t bytes) {
  const size_t skipped = reinterpret_cast<uintptr_t>(address) - block.start;
  int file = -1;
  size_t offset = 0;
  check(tutti_alloc_file(static_cast<char*>(block.storage.get()) + skipped, bytes, &file, &offset));
  return {file, offset, bytes};
}

void export_range(void* address, size_t bytes, char* key, size_t room) {
  std::vector<BlockPtr> blocks;
  check_access("aclrtIpcMemGetExportKey", {"the range", address, bytes, false}, Side::device,
               &blocks);
  if (blocks.size() != 1 ||
      (blocks[0]->kind != Block::Kind::device && blocks[0]->kind != Block::Kind::mapped)) {
    fail_argument(
        "the {} bytes at {} cannot be shared. Pass a part of one aclrtMalloc block or "
        "mapping.",
        bytes, address);
  }
  const Ticket ticket = ticket_for(*blocks[0], address, bytes);
  std::random_device random;
  std::list<Export> made;
  const Export& one = made.emplace_back(blocks[0], uint64_t{random()} << 32 | random());
  if (one.key.size() >= room) {
    fail_argument("the key needs {} bytes, but has room for {}. Give it 64.", one.key.size() + 1,
                  room);
  }
  if (pwrite(one.ticket.get(), &ticket, sizeof ticket, 0) != sizeof ticket) {
    fail_system("make a key");
  }
  std::memcpy(key, one.key.c_str(), one.key.size() + 1);
  Keys& keys = per_process<Keys>();
  const std::lock_guard lock(keys.mutex);
  keys.exports.splice(keys.exports.end(), made);
}

[[noreturn]] void fail_key(const std::string& key) {
  fail_argument(
      "the key \"{}\" names no shared memory. It must come from aclrtIpcMemGetExportKey in a live "
      "process of this user and host, which has not closed it or freed the memory.",
      key);
}

void* import_range(const std::string& key) {
  int process = 0;
  int number = 0;
  uint64_t nonce = 0;
  char dash = 0;
  std::istringstream parts(key);
  if (!(parts >> process >> dash >> number >> dash >> std::hex >> nonce)) fail_key(key);
  const auto path_of = [&](int64_t fd) { return fmt::format("/proc/{}/fd/{}", process, fd); };
  const auto check_is_ticket = [&](const std::string& path) {
    std::error_code ignored;
    const std::string target = std::filesystem::read_symlink(path, ignored);
    if (!target.starts_with("/memfd:" + ticket_name(nonce))) fail_key(key);
  };
  // The number may have gone to another file, before the opening or just then.
  check_is_ticket(path_of(number));
  const auto held = std::make_shared<File>(open(path_of(number).c_str(), O_RDONLY | O_CLOEXEC),
                                           "open the exporter's key");
  check_is_ticket(fmt::format("/proc/self/fd/{}", held->get()));
  Ticket ticket{};
  const auto check_is_open = [&] {
    if (pread(held->get(), &ticket, sizeof ticket, 0) != sizeof ticket) fail_key(key);
  };
  if (flock(held->get(), LOCK_SH | LOCK_NB) != 0) fail_key(key);
  check_is_open();
  const File file(open(path_of(ticket.file).c_str(), O_RDWR | O_CLOEXEC),
                  "open the exporter's memory");
  check_is_open();

  const size_t skipped = ticket.offset % page_size();
  const size_t length = skipped + ticket.bytes;
  void* const pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(),
                           static_cast<off_t>(ticket.offset - skipped));
  if (pages == MAP_FAILED) fail_system("map the exporter's memory");
  void* const address = static_cast<char*>(pages) + skipped;
  const auto block =
      std::make_shared<Block>(Block::Kind::imported, address, ticket.bytes, Device::id_for_memory(),
                              [pages, length, held] { munmap(pages, length); });
  add_block(block);
  Keys& keys = per_process<Keys>();
  const std::lock_guard lock(keys.mutex);
  keys.imports.emplace(key, block);
  return address;
}

void close_key(const std::string& key) {
  Keys& keys = per_process<Keys>();
  std::unique_lock lock(keys.mutex);
  if (const auto imported = keys.imports.extract(key)) {
    lock.unlock();
    return free_block(imported.mapped());
  }
  for (Export& one : keys.exports) {
    if (one.key == key) return one.close();
  }
  // Freeing a block closes its keys, and a program may close them afterwards too.
  if (!key.starts_with(fmt::format("{}-", getpid()))) {
    fail_argument("this process has neither exported nor imported the key \"{}\".", key);
  }
}

}  // namespace

void collect_exports() {
  Keys& keys = per_process<Keys>();
  const std::lock_guard lock(keys.mutex);
  keys.exports.remove_if([](Export& one) {
    if (const BlockPtr block = one.block.lock(); !block || block->freed) one.close();
    return !one.open && flock(one.ticket.get(), LOCK_EX | LOCK_NB) == 0;
  });
}

}  // namespace tutti::cann

using namespace tutti::cann;

aclError aclrtIpcMemGetExportKey(void* devPtr, size_t size, char* key, size_t len,
                                 uint64_t /*flags*/) {
  return acl([&] { export_range(devPtr, size, &required(key, "key"), len); });
}

aclError aclrtIpcMemImportByKey(void** devPtr, const char* key, uint64_t /*flags*/) {
  return acl([&] {
    required(devPtr, "the place for the pointer") = nullptr;
    *devPtr = import_range(&required(key, "key"));
  });
}

aclError aclrtIpcMemClose(const char* key) {
  return acl([&] {
    close_key(&required(key, "key"));
    collect_exports();
  });
}
