#pragma once

#include "base/deadline.hpp"
#include "transport/channel.hpp"
#include "transport/net/one_sided.hpp"

namespace tutti {

class Network;

/// A channel to a rank on another host. It connects when it is first used.
class NetChannel final : public Channel, Express, Link::Receiver {
 public:
  NetChannel(Network& network, int peer) : network_(network), peer_(peer) {}

  void write(size_t offset, const std::byte* data, size_t bytes) override;
  void read(size_t offset, std::byte* data, size_t bytes) override;
  void signal(size_t offset, uint64_t value) override;
  void set_bits(size_t offset, uint64_t bits) override;
  uint64_t compare_exchange(size_t offset, uint64_t expected, uint64_t value,
                            double timeout) override;
  bool idle() override;
  void finish(double timeout) override;

  std::byte* direct_window() override { return nullptr; }
  std::byte* direct_arena(size_t /*offset*/, size_t /*bytes*/) override { return nullptr; }
  Express* express() override { return this; }

  bool may_be_registered(uint64_t /*address*/, size_t /*bytes*/) override { return true; }
  std::byte* direct_memory(uint64_t /*address*/, size_t /*bytes*/) override { return nullptr; }
  void read_memory(uint64_t address, std::byte* data, size_t bytes, double timeout) override;
  void write_memory(uint64_t address, const std::byte* data, size_t bytes, double timeout) override;

  // For the network, under its lock.
  Link& link() { return link_; }
  const ExpectedBuffers& expected() const { return expected_; }
  bool is_busy() const { return done_ != issued_; }
  bool advance();

 private:
  struct Reader {
    uint64_t earlier;  ///< how many operations were issued before it
    std::span<std::byte> place;
  };

  void expect(uint64_t id, std::span<std::byte> buffer) override;
  void forget(uint64_t id) override;
  void deliver(uint64_t id, size_t offset, const std::byte* data, size_t bytes) override;

  std::optional<std::byte*> place_for(const Frame& frame) override;
  bool take(const Frame& frame, std::span<std::byte> payload) override;

  void issue(const Frame& frame, std::span<const std::byte> payload = {});
  void issue_writes(Frame frame, std::span<const std::byte> data);
  void issue_reads(Frame frame, std::span<std::byte> data);
  void issue_now(const Frame& frame);
  void check_peer(Deadline& deadline);

  Network& network_;
  int peer_;
  Link link_;
  uint64_t issued_ = 0;
  uint64_t done_ = 0;
  std::deque<Reader> readers_;
  std::optional<uint64_t> unregistered_;
  ExpectedBuffers expected_;
};

}  // namespace tutti
