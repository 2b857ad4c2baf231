#include "base/arena_view.hpp"

namespace tutti {

ArenaHead& ArenaView::head() {
  if (ArenaHead* head = head_.load()) return *head;
  const std::lock_guard lock(mutex_);
  if (!head_mapping_) {
    head_ = reinterpret_cast<ArenaHead*>(head_mapping_.emplace(file_, sizeof(ArenaHead)).data());
  }
  return *head_;
}

std::byte* ArenaView::at(size_t offset) {
  const Extents& extents = head().extents;
  const size_t index = extents.index_of(offset);
  std::byte* start = addresses_[index].load();
  if (start == nullptr) start = map(extents, index);
  return start + (offset - extents[index].offset);
}

std::byte* ArenaView::map(const Extents& extents, size_t index) {
  const std::lock_guard lock(mutex_);
  unmap_retired(extents);
  const Extents::Extent& extent = extents[index];
  const auto mapping = mappings_.try_emplace(index, file_, extent.bytes, extent.offset).first;
  return addresses_[index] = mapping->second.data();
}

// An extent that its owner has unmapped holds no buffer, but the owner may take it into use again
// at any time. So its address is withdrawn before the look: a thread that got the address earlier
// was using a buffer by then, and the look sees the extent in use.
void ArenaView::unmap_retired(const Extents& extents) {
  std::erase_if(mappings_, [&](const auto& entry) {
    const auto& [index, mapping] = entry;
    addresses_[index] = nullptr;
    if (extents[index].address.load() == 0) return true;
    addresses_[index] = mapping.data();
    return false;
  });
}

}  // namespace tutti
