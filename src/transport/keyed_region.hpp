// Memory that a rank opens to a whole communicator under a key, and may close at any time.
#pragma once

#include <cstring>

#include "transport/shm/host.hpp"

namespace tutti {

/// Counts one rank's signals to a keyed region.
struct alignas(kCacheLine) SignalCounter {
  static constexpr uint64_t offset_of(int source) {
    return RemoteAddress::kSignals + source * sizeof(SignalCounter);
  }

  std::atomic<uint64_t> count;
  /// Where that rank last put data with a signal. A waiter expects the next there too, and fetches
  /// that cache line beside this one instead of after it.
  std::atomic<uint64_t> last_offset;
};

/// The owner's side. The signals always lie in its arena, so its host can map them.
class KeyedRegion {
 public:
  /// `memory` may be ordinary, or empty. Each of `ranks` gets a counter.
  KeyedRegion(Host& host, int ranks, std::span<std::byte> memory);
  KeyedRegion(const KeyedRegion&) = delete;
  ~KeyedRegion() { close(); }

  uint64_t key() const { return key_; }
  bool is_in_arena() const { return is_in_arena_; }
  /// It can be read after the region has been closed.
  const SignalCounter& counter(int source) const { return counters_.get()[source]; }

  /// Afterwards no peer touches the memory, unless it was stopped in mid-copy; see Host::revoke().
  /// Any thread may call, and again.
  void close();
  bool is_closed() const { return is_closed_.load(std::memory_order_relaxed); }

 private:
  struct Release {
    void operator()(SignalCounter* counters) const;
  };

  Host& host_;
  std::unique_ptr<SignalCounter, Release> counters_;
  bool is_in_arena_ = false;
  uint64_t key_ = 0;
  std::mutex closing_;
  std::atomic<bool> is_closed_{false};
};

/// A keyed region of a rank of this host, as far as it can be mapped. Unlike a channel, it serves
/// any number of threads at once.
class MappedRegion {
 public:
  /// So that an owner who closes the region waits only for a moment.
  static constexpr size_t kMostPerVisit = kMiB;

  /// While one lives and is true, the owner keeps the region open.
  class Visit {
   public:
    // All three are sequentially consistent, as in KeyedRegion::close() and Host::revoke(): either
    // we see that the region is closed, or the owner sees us.
    explicit Visit(const MappedRegion& region) : visitors_(region.visitors_) {
      visitors_.fetch_add(1);
      is_open_ = region.is_open();
    }
    Visit(const Visit&) = delete;
    /// Release, paired with the load in Host::await_visitors(): our accesses are over.
    ~Visit() { visitors_.fetch_sub(1, std::memory_order_release); }

    explicit operator bool() const { return is_open_; }

   private:
    std::atomic<uint16_t>& visitors_;
    bool is_open_;
  };

  MappedRegion(Host& host, int owner, uint64_t key);

  bool is_open() const { return slot_.key.load() == key_ && !host_.is_revoked_by(owner_); }
  /// False if only the owner can copy to and from its memory.
  bool is_mapped() const { return is_mapped_; }
  std::byte* memory() const { return memory_.data(); }
  /// This rank's. It is null if the region was closed from the start.
  SignalCounter* counter() const { return counter_; }
  /// Null unless these bytes are mapped.
  std::byte* find(uint64_t offset, size_t bytes) const;

  /// Puts or gets bytes that are mapped. False if the region is closed before the end.
  bool copy(Verb verb, uint64_t offset, std::span<std::byte> data) const;

 private:
  Host& host_;
  int owner_;
  uint64_t key_;
  const RegionSlot& slot_;
  std::atomic<uint16_t>& visitors_;
  bool is_mapped_ = false;
  std::span<std::byte> memory_;
  SignalCounter* counter_ = nullptr;
};

}  // namespace tutti
