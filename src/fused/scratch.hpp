#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace tutti::fused {

/// Shared memory for tiles, kept from call to call, since fresh pages cost more than a transfer.
/// Calls on several streams may each hold some at once.
class Scratch {
  struct Free {
    void operator()(std::byte* address) const;
  };
  struct Block {
    std::unique_ptr<std::byte, Free> memory;
    size_t bytes;
  };

 public:
  class Lease {
   public:
    Lease(Scratch& owner, size_t bytes);
    Lease(const Lease&) = delete;
    ~Lease();

    std::byte* data() const { return block_.memory.get(); }

   private:
    Scratch& owner_;
    Block block_{};
  };

 private:
  std::mutex mutex_;
  std::vector<Block> idle_;
  size_t blocks_ = 0;
};

}  // namespace tutti::fused
