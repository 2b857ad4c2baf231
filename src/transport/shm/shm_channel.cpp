#include "transport/shm/shm_channel.hpp"

#include <cstring>

#include "transport/shm/owner_copy.hpp"

namespace tutti {
namespace {

class ShmChannel final : public Channel {
 public:
  ShmChannel(Host& host, int peer) : host_(host), peer_(peer), window_(host.window_bytes(peer)) {}

  void write(size_t offset, const std::byte* data, size_t bytes) override {
    if (bytes != 0) std::memmove(window_ + offset, data, bytes);
  }

  void read(size_t offset, std::byte* data, size_t bytes) override {
    if (bytes != 0) std::memmove(data, window_ + offset, bytes);
  }

  void signal(size_t offset, uint64_t value) override {
    // Release, paired with the peer's acquire load of the word: it sees our earlier writes, and
    // overwrites nothing that we were still reading.
    word(offset).store(value, std::memory_order_release);
    host_.wake(peer_);
  }

  void set_bits(size_t offset, uint64_t bits) override {
    word(offset).fetch_or(bits, std::memory_order_release);  // likewise
    host_.wake(peer_);
  }

  uint64_t compare_exchange(size_t offset, uint64_t expected, uint64_t value,
                            double /*timeout*/) override {
    word(offset).compare_exchange_strong(expected, value);
    return expected;
  }

  bool idle() override { return true; }
  void finish(double /*timeout*/) override {}
  Express* express() override { return nullptr; }

  std::byte* direct_window() override { return window_; }

  std::byte* direct_arena(size_t offset, size_t /*bytes*/) override {
    return host_.process(peer_).map_arena(offset);
  }

  bool may_be_registered(uint64_t address, size_t bytes) override {
    return head().directory.covers(address, bytes);
  }

  std::byte* direct_memory(uint64_t address, size_t bytes) override {
    if (const auto offset = head().extents.offset_of(address, bytes)) {
      return direct_arena(*offset, bytes);
    }
    return host_.process(peer_).is_self() ? reinterpret_cast<std::byte*>(address) : nullptr;
  }

  void read_memory(uint64_t address, std::byte* data, size_t bytes, double timeout) override {
    ask_owner(address, data, bytes, false, timeout);
  }

  void write_memory(uint64_t address, const std::byte* data, size_t bytes,
                    double timeout) override {
    ask_owner(address, const_cast<std::byte*>(data), bytes, true, timeout);
  }

 private:
  std::atomic<uint64_t>& word(size_t offset) {
    return *reinterpret_cast<std::atomic<uint64_t>*>(window_ + offset);
  }
  ArenaHead& head() { return host_.process(peer_).arena_head(); }

  void ask_owner(uint64_t address, std::byte* data, size_t bytes, bool writes, double timeout) {
    const auto give_up = [&](tutti_status status, const char* why) {
      throw Error(
          status,
          fmt::format("rank {} {} while rank {} was using its memory.", peer_, why, host_.rank()),
          peer_);
    };
    Deadline deadline(timeout);
    const auto each_tick = [&] {
      host_.check_long_wait();
      if (host_.process(peer_).fate() != Process::Fate::running)
        give_up(TUTTI_ERROR_PEER_LOST, "ended");
      if (deadline.has_passed()) give_up(TUTTI_ERROR_TIMEOUT, "stopped answering");
    };
    if (!copy_by_owner(head(), address, data, bytes, writes, each_tick)) {
      give_up(TUTTI_ERROR_PROGRAM, "unregistered a range");
    }
  }

  Host& host_;
  int peer_;
  std::byte* window_;
};

}  // namespace

std::unique_ptr<Channel> open_shm_channel(Host& host, int peer) {
  return std::make_unique<ShmChannel>(host, peer);
}

}  // namespace tutti
