#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "base/arena_head.hpp"
#include "base/mapping.hpp"

namespace tutti {

/// Another process's arena, of which only the extents that are asked for take addresses here. Any
/// thread may ask, and takes no lock for what is mapped already.
class ArenaView {
 public:
  /// The file must outlive the view.
  explicit ArenaView(const Descriptor& file) : file_(file) {}

  ArenaHead& head();
  /// The buffer at `offset`. The address is valid until its owner frees it, or the view ends.
  std::byte* at(size_t offset);

 private:
  std::byte* map(const Extents& extents, size_t index);
  void unmap_retired(const Extents& extents);

  const Descriptor& file_;
  std::mutex mutex_;
  std::optional<Mapping> head_mapping_;
  std::map<size_t, Mapping> mappings_;  // by the extent's index
  std::atomic<ArenaHead*> head_{nullptr};
  std::array<std::atomic<std::byte*>, Extents::kMost> addresses_{};
};

}  // namespace tutti
