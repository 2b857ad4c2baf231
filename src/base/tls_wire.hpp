#pragma once

#include "base/crypto.hpp"
#include "base/types.hpp"
#include "base/wire.hpp"

struct ssl_st;

namespace tutti {

/// TLS 1.3 over a socket, between two ends that hold the same key. They also exchange keys that
/// they then forget, so a recording stays unreadable to whoever learns the shared one later.
///
/// A byte that was altered on the way ends the wire as lost. Nothing of its record is delivered.
class TlsWire final : public Wire {
 public:
  enum class Role : uint8_t { client, server };

  /// AES-GCM is trusted with about 360 GiB under one key. A record counts as a full one.
  static constexpr uint64_t kRecordsUnderOneKey = uint64_t{1} << 23;

  TlsWire(StreamSocket socket, const crypto::Block& key, Role role,
          uint64_t records_under_one_key = kRecordsUnderOneKey);
  TlsWire(const TlsWire&) = delete;
  ~TlsWire() override;

  /// Call it whenever the socket can be read, until it is true or the wire has ended. The client
  /// is through first.
  bool shake_hands();
  /// Both ends get the same, and no other pair does, even if somebody relays between two.
  crypto::Block session_name() const;
  const StreamSocket& socket() const { return socket_; }

  size_t send(std::span<const iovec> parts) override;
  bool flush() override;
  size_t receive(std::span<const iovec> parts) override { return decrypt(parts, true); }
  size_t receive_held(std::span<const iovec> parts) override {
    return may_hold_input_ ? decrypt(parts, false) : 0;
  }
  bool ended() const override { return has_failed_ || (socket_.ended() && !may_hold_input_); }
  bool broken() const override { return has_failed_ || socket_.broken(); }
  bool lost() const override { return has_failed_ || socket_.is_lost(); }
  size_t unconfirmed() const override;
  bool watch(short events, std::vector<pollfd>& fds) override;

 private:
  struct Callbacks;

  static constexpr size_t kRecordBytes = 16 * kKiB;
  // So much goes to the socket in one system call, and so much is read in one.
  static constexpr size_t kBatchBytes = 128 * kKiB;
  static constexpr size_t kReadAheadBytes = 68 * kKiB;
  static constexpr size_t kOutputBytes = kBatchBytes + 2 * kRecordBytes;

  size_t encrypt(std::span<const iovec> parts, size_t skip);
  bool write_record(const void* data, size_t bytes);
  size_t read_record(void* place, size_t room);
  size_t decrypt(std::span<const iovec> parts, bool reads_socket);
  void note_failure();

  StreamSocket socket_;
  const crypto::Block key_;
  ssl_st* ssl_ = nullptr;
  bool has_failed_ = false;

  // Records that the socket has not taken yet.
  const std::unique_ptr<std::byte[]> output_;
  size_t output_start_ = 0;
  size_t output_end_ = 0;
  const uint64_t records_under_one_key_;
  uint64_t records_ = 0;
  uintptr_t plaintext_at_ = 0;  // where OpenSSL last put a record that it was to encrypt

  bool may_read_socket_ = true;
  bool is_starved_ = false;  // OpenSSL has asked for bytes that were not there
  bool may_hold_input_ = false;
};

}  // namespace tutti
