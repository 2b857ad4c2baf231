#include "fused/scratch.hpp"

#include <bit>

#include "base/arena.hpp"
#include "base/types.hpp"

namespace tutti::fused {
namespace {

constexpr size_t kMostKept = 256 * kMiB;

}  // namespace

void Scratch::Free::operator()(std::byte* address) const { Arena::mine().release(address); }

Scratch::Lease::Lease(Scratch& owner, size_t bytes) : owner_(owner) {
  if (bytes == 0) return;
  const std::lock_guard lock(owner.mutex_);
  if (owner.idle_.empty()) {
    owner.idle_.reserve(++owner.blocks_);  // so that giving it back cannot fail
  } else {
    block_ = std::move(owner.idle_.back());
    owner.idle_.pop_back();
  }
  if (block_.bytes >= bytes) return;
  // With room to grow, which costs nothing until it is touched.
  block_.bytes = bytes <= kMostKept ? std::bit_ceil(bytes) : bytes;
  block_.memory.reset();
  block_.memory.reset(
      static_cast<std::byte*>(Arena::mine().allocate(block_.bytes, Arena::Use::scratch)));
}

Scratch::Lease::~Lease() {
  if (block_.bytes == 0) return;
  if (block_.bytes > kMostKept) block_ = {};
  const std::lock_guard lock(owner_.mutex_);
  owner_.idle_.push_back(std::move(block_));
}

}  // namespace tutti::fused
