#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace tutti {

/// How a channel that copies anyway takes a large message past the window, from buffer to buffer.
class Express {
 public:
  /// Lets the peer deliver to `buffer` under `id`, until it is forgotten.
  virtual void expect(uint64_t id, std::span<std::byte> buffer) = 0;
  virtual void forget(uint64_t id) = 0;
  /// Like a write, into the buffer that the peer expects under `id`.
  virtual void deliver(uint64_t id, size_t offset, const std::byte* data, size_t bytes) = 0;

 protected:
  ~Express() = default;
};

/// An ordered, one-sided path to one peer. Offsets count from the start of the peer's window.
/// Operations take effect in the order issued, without the peer's help. Only the communicator's
/// driver uses a channel.
///
/// Those that take a timeout return when done, and throw if the peer is gone or silent for so long.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Up to a cache line is taken at once; longer `data` must stay as it is until idle().
  virtual void write(size_t offset, const std::byte* data, size_t bytes) = 0;
  /// `data` is filled by finish().
  virtual void read(size_t offset, std::byte* data, size_t bytes) = 0;
  /// Each changes an aligned word, after all earlier operations, and wakes the peer if it sleeps.
  virtual void signal(size_t offset, uint64_t value) = 0;
  virtual void set_bits(size_t offset, uint64_t bits) = 0;
  /// Returns what the word held.
  virtual uint64_t compare_exchange(size_t offset, uint64_t expected, uint64_t value,
                                    double timeout) = 0;
  /// Advances the operations issued so far. True once all have finished, or the peer has gone.
  virtual bool idle() = 0;
  virtual void finish(double timeout) = 0;

  /// The peer's window, if it is mapped here; else null.
  virtual std::byte* direct_window() = 0;
  /// A range of the peer's arena, if that can be mapped here; else null.
  virtual std::byte* direct_arena(size_t offset, size_t bytes) = 0;
  /// Null if the window is mapped.
  virtual Express* express() = 0;

  // The peer's registered memory, by its own addresses.

  /// Ask this first. Where only the peer can tell, it is the access that throws.
  virtual bool may_be_registered(uint64_t address, size_t bytes) = 0;
  /// Null if it cannot be mapped here.
  virtual std::byte* direct_memory(uint64_t address, size_t bytes) = 0;
  virtual void read_memory(uint64_t address, std::byte* data, size_t bytes, double timeout) = 0;
  virtual void write_memory(uint64_t address, const std::byte* data, size_t bytes,
                            double timeout) = 0;
};

}  // namespace tutti
