#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti {

/// An ordered, one-sided path to one peer. Offsets count from the start of the peer's window.
/// Operations take effect in the order issued, without the peer's help. Only the communicator's
/// driver uses a channel.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Up to a cache line is taken at once; longer `data` must stay as it is until idle().
  virtual void write(size_t offset, const std::byte* data, size_t bytes) = 0;
  /// `data` is filled once idle().
  virtual void read(size_t offset, std::byte* data, size_t bytes) = 0;
  /// Sets an aligned word, after all earlier operations, and wakes the peer if it sleeps.
  virtual void signal(size_t offset, uint64_t value) = 0;
  /// Advances the operations issued so far, and says whether all have finished.
  virtual bool idle() = 0;

  /// The peer's window, if it is mapped here; else null.
  virtual std::byte* direct_window() = 0;
  /// A range of the peer's arena, if that can be mapped here; else null.
  virtual std::byte* direct_arena(size_t offset, size_t bytes) = 0;

  // The peer's registered memory, by its own addresses. Ask is_registered() first.
  virtual bool is_registered(uint64_t address, size_t bytes) = 0;
  /// Null if it cannot be mapped here.
  virtual std::byte* direct_memory(uint64_t address, size_t bytes) = 0;
  /// These return when done, and throw if the peer is gone or silent for `timeout` seconds.
  virtual void read_memory(uint64_t address, std::byte* data, size_t bytes, double timeout) = 0;
  virtual void write_memory(uint64_t address, const std::byte* data, size_t bytes,
                            double timeout) = 0;
};

}  // namespace tutti
