#include "transport/shm/shm_channel.hpp"

#include <algorithm>

namespace tutti {
namespace {

class ShmChannel final : public Channel {
 public:
  ShmChannel(Host& host, int peer) : host_(host), peer_(peer), window_(host.window_bytes(peer)) {}

  void write(size_t offset, const std::byte* data, size_t bytes) override {
    std::copy_n(data, bytes, window_ + offset);
  }

  void read(size_t offset, std::byte* data, size_t bytes) override {
    std::copy_n(window_ + offset, bytes, data);
  }

  void signal(size_t offset, uint64_t value) override {
    // Release, paired with the peer's acquire load of the word: it sees our earlier writes, and
    // overwrites nothing that we were still reading.
    reinterpret_cast<std::atomic<uint64_t>*>(window_ + offset)
        ->store(value, std::memory_order_release);
    host_.wake(peer_);
  }

  bool idle() override { return true; }

  std::byte* direct_window() override { return window_; }

  std::byte* direct_arena(size_t offset, size_t bytes) override {
    if (offset + bytes > arena_.size()) arena_ = host_.process(peer_).map_arena(offset + bytes);
    return arena_.data() + offset;
  }

 private:
  Host& host_;
  int peer_;
  std::byte* window_;
  std::span<std::byte> arena_;
};

}  // namespace

Channels open_shm_channels(Host& host) {
  Channels channels;
  for (int peer = 0; peer < host.size(); ++peer) {
    channels.push_back(std::make_unique<ShmChannel>(host, peer));
  }
  return channels;
}

}  // namespace tutti
