// The memory that ACL has handed out: where each block ends, and when it may be given back.
#pragma once

#include <acl/acl.h>

#include <functional>
#include <string_view>

#include "boundary.hpp"

namespace tutti::cann {

/// Memory that an operation touches. `name` is the user's word for it, such as "the send buffer".
struct Access {
  const char* name;
  const void* data;
  size_t bytes;
  bool writes;
};

/// A range of addresses. Its storage goes back when the last pointer to it does, so whatever may
/// still touch a freed block just keeps such a pointer.
struct Block {
  enum class Kind : uint8_t { device, host, mapped, imported, lent };

  Block(Kind of_kind, void* address, size_t length, int on_device,
        std::function<void()> release = {});
  Block(const Block&) = delete;
  ~Block();

  /// Blocks are numbered as they are made, from 1.
  static uint64_t newest_serial();
  /// Whether work that has not declared its memory may touch this. `newest` is newest_serial() from
  /// when it was queued, and `from_device` is -1 if it has none.
  bool may_be_used_by(uint64_t newest, int from_device) const;

  Kind kind;
  uintptr_t start;
  size_t bytes;
  int device;
  uint64_t serial;
  std::shared_ptr<void> storage;  ///< its bytes in tutti_alloc memory, if they lie there
  std::atomic<bool> freed{false};

 private:
  std::function<void()> release_;
};

using BlockPtr = std::shared_ptr<Block>;

/// Memory from tutti_alloc, or from a function like it, that goes back with the last pointer.
std::shared_ptr<void> new_storage(size_t bytes, decltype(tutti_alloc)* allocator = tutti_alloc);

/// The block that holds an address, be it freed but still kept. Null for ordinary memory.
BlockPtr block_at(const void* address);
void add_block(const BlockPtr& block);
/// Takes the block from its user at once, and leaves it to the queued work that may touch it. It
/// never waits, since that work may in turn be waiting for the caller's next collective.
void free_block(const BlockPtr& block);
/// Makes device memory of a range that another interface owns, while the result lives.
BlockPtr lend_block(void* address, size_t bytes);

/// Where strict mode wants an operation's memory to be. `pinned` is any memory from ACL.
enum class Side : uint8_t { device, host, pinned, either };

/// Throws to refuse the access. `blocks` may be null; it gets those that the access touches.
void check_access(std::string_view operation, const Access& access, Side side = Side::device,
                  std::vector<BlockPtr>* blocks = nullptr);

/// Counts bytes as taken from a device while it lives. Throws if they do not fit.
class Charge {
 public:
  Charge(int device, size_t bytes);
  Charge(const Charge&) = delete;
  ~Charge();

 private:
  int device_;
  size_t bytes_;
};

/// Runs `body`, and gives ACL's code for exhausted device memory to a lack of resources.
void allocating_on_device(const std::function<void()>& body);

size_t page_size();
/// Throws a lack of resources, with errno's text.
[[noreturn]] void fail_system(const char* action);

// These are in virtual_memory.cpp and ipc.cpp.
bool is_reserved(const void* address);
/// Ends the exports of freed blocks, and lets go of those that no other process maps any more.
void collect_exports();

}  // namespace tutti::cann
