#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>

namespace tutti {

/// A place in a region: memory that a peer has opened to this communicator. Nothing else is within
/// reach.
struct RemoteAddress {
  /// The peer's window. It is open until the communicator ends.
  static constexpr uint64_t kWindow = 0;
  /// Its tutti_alloc and registered memory, with its own addresses as offsets. That is open until
  /// the peer destroys the communicator, or goes on without this rank.
  static constexpr uint64_t kMemory = 1;
  /// Keys from here on are for Channel::open().
  static constexpr uint64_t kFirstKey = 2;
  /// Keys with this bit are those of the peer's KeyedRegions, which it may close at any time.
  static constexpr uint64_t kKeyed = uint64_t{1} << 63;
  /// In such a region, the offset at which the signals lie.
  static constexpr uint64_t kSignals = uint64_t{1} << 62;

  static RemoteAddress in_window(uint64_t offset) { return {kWindow, offset}; }
  static RemoteAddress in_memory(uint64_t address) { return {kMemory, address}; }

  bool is_keyed() const { return (region & kKeyed) != 0; }
  /// Whether the owner looks at each access from afar, since it may have to refuse it.
  bool is_guarded() const { return region == kMemory || is_keyed(); }

  uint64_t region;
  uint64_t offset;
};

/// What an operation does to a region. All but the first two change an aligned word atomically.
enum class Verb : uint8_t { put, get, store, set_bits, add };

/// Returns what the word held, if the verb is `add`. Each releases, paired with the acquire load
/// of whoever waits for the word: that one sees our earlier writes, and overwrites nothing that we
/// were still reading.
inline uint64_t change_word(Verb verb, std::byte* place, uint64_t value) {
  auto& word = *reinterpret_cast<std::atomic<uint64_t>*>(place);
  if (verb == Verb::add) return word.fetch_add(value);
  if (verb == Verb::store) word.store(value, std::memory_order_release);
  if (verb == Verb::set_bits) word.fetch_or(value, std::memory_order_release);
  return 0;
}

/// An ordered, one-sided path to one peer. Its operations take effect in the order issued, without
/// the peer's help, and none of them blocks. Only the communicator's driver uses a channel.
class Channel {
 public:
  enum class Signal : uint8_t { store, set_bits, add };
  enum class Status : uint8_t {
    pending,
    done,
    refused,    ///< one was outside the peer's regions, so no later put or signal took effect
    peer_left,  ///< in good order, so they never will be done
  };

  virtual ~Channel() = default;

  // Buffers are in use until flush() has said that their operation is over. But a put of up to a
  // cache line to the window takes its bytes at once.

  virtual void put(RemoteAddress to, std::span<const std::byte> data) = 0;
  virtual void get(RemoteAddress from, std::span<std::byte> data) = 0;
  /// Changes an aligned word, and wakes the peer if it sleeps.
  virtual void signal(RemoteAddress at, Signal how, uint64_t value) = 0;
  /// Adds to such a word. `before` gets what it held.
  virtual void fetch_add(RemoteAddress at, uint64_t value, uint64_t& before) = 0;
  // The same, at an offset in the window.
  void signal(size_t offset, Signal how, uint64_t value) {
    signal(RemoteAddress::in_window(offset), how, value);
  }
  void fetch_add(size_t offset, uint64_t value, uint64_t& before) {
    fetch_add(RemoteAddress::in_window(offset), value, before);
  }
  /// Advances the operations, and says how the first `count` of all that were issued stand.
  virtual Status flush(uint64_t count) = 0;

  /// Whether any of the first `count` operations, which are done, found this keyed region closed.
  /// Those did nothing. Unlike a refusal, that leaves the operations on other regions alone.
  virtual bool found_closed(uint64_t key, uint64_t count) = 0;

  uint64_t issued() const { return issued_; }
  /// Changes whenever an operation gets any further, even a long one that is not yet over.
  uint64_t progress() const { return progress_.load(std::memory_order_relaxed); }
  bool idle() { return flush(issued_) != Status::pending; }
  /// Drops the unfinished operations, and lets go of their buffers.
  virtual void cancel() = 0;

  /// Opens a buffer to this peer alone, for its puts, until it is closed. It is for a peer on
  /// another host, since those of this host read a buffer where it lies. A key serves once, and the
  /// buffer is closed only when the peer's puts to it are over.
  virtual void open(uint64_t key, std::span<std::byte> buffer) = 0;
  virtual void close(uint64_t key) = 0;

  /// Whether the peer's memory region has these bytes. Where only the peer can tell, this is true,
  /// and the operation is refused.
  virtual bool may_reach(uint64_t address, size_t bytes) = 0;
  /// Null if it takes put() and get() to reach them. The peer knows of a pointer for writing until
  /// unmap(), so that it can keep those bytes from reuse if this rank is stopped meanwhile.
  virtual std::byte* map(uint64_t address, size_t bytes, bool for_writing) = 0;
  /// Once for each pointer that was for writing.
  virtual void unmap() = 0;

 protected:
  /// For each keyed region, the first operation that found it closed, counting from 1.
  class ClosedRegions {
   public:
    void note(uint64_t key, uint64_t operation) { first_.try_emplace(key, operation); }
    bool has(uint64_t key, uint64_t count) const {
      const auto found = first_.find(key);
      return found != first_.end() && found->second <= count;
    }

   private:
    std::map<uint64_t, uint64_t> first_;
  };

  uint64_t issued_ = 0;
  std::atomic<uint64_t> progress_{0};
};

}  // namespace tutti
