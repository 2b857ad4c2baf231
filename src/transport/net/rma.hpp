#pragma once

#include <memory>
#include <string>

#include "base/types.hpp"
#include "transport/channel.hpp"

namespace tutti {

/// A transport's own puts and gets between the two ends of a wire. They pass the wire's bytes by,
/// and keep no order with those or with each other. It is part of its wire, and never blocks.
class Rma {
 public:
  /// A shorter access goes in a frame, which keeps its order without a round trip.
  static constexpr size_t kLeastBytes = 64 * kKiB;

  /// Memory that the other end can reach once it has the key. This may outlive the wire, but not
  /// the wire's maker. Ending it is enough only if the other end has finished with the memory.
  class Exposure {
   public:
    virtual ~Exposure() = default;
    /// Empty if the transport cannot register that memory.
    virtual std::string key() const = 0;
    /// Afterwards no access reaches the memory. That may stop all of the maker's wires for good.
    virtual void revoke() = 0;
    /// Likewise, once what those wires have sent has had time to leave, or when their maker ends.
    virtual void revoke_soon() = 0;
  };

  virtual std::unique_ptr<Exposure> expose(std::span<std::byte> memory) = 0;

  /// Takes the key of one of the other end's regions. An empty one makes it forget the region.
  virtual void learn(uint64_t region, std::string_view key) = 0;
  virtual bool reaches(RemoteAddress at, size_t bytes) const = 0;
  /// The buffer is in use until the access has been counted, or the wire is destroyed. An access
  /// that fails ends the wire.
  virtual void start(RemoteAddress at, std::span<std::byte> local, bool writes) = 0;
  /// How many more of the first accesses have taken effect. The wire's watch() covers this too.
  virtual size_t count_finished() = 0;

 protected:
  ~Rma() = default;
};

}  // namespace tutti
