#include "base/tls_wire.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>

#include "base/error.hpp"

namespace tutti {

// OpenSSL reaches the socket through these, so that we decide when a system call is worth it.
struct TlsWire::Callbacks {
  static int write(BIO* bio, const char* data, size_t bytes, size_t* written) {
    TlsWire& wire = *static_cast<TlsWire*>(BIO_get_data(bio));
    if (bytes > kOutputBytes - wire.output_end_) return 0;
    std::memcpy(&wire.output_[wire.output_end_], data, bytes);
    wire.plaintext_at_ = reinterpret_cast<uintptr_t>(data) + SSL3_RT_HEADER_LENGTH;
    wire.output_end_ += * written = bytes;
    return 1;
  }

  static int read(BIO* bio, char* data, size_t room, size_t* bytes) {
    TlsWire& wire = *static_cast<TlsWire*>(BIO_get_data(bio));
    *bytes = wire.may_read_socket_ ? wire.socket_.receive(std::array{iovec{data, room}}) : 0;
    wire.may_read_socket_ = *bytes == room;
    wire.is_starved_ = *bytes == 0;
    BIO_clear_retry_flags(bio);
    if (wire.is_starved_) BIO_set_retry_read(bio);
    return wire.is_starved_ ? 0 : 1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static int find_key(SSL* ssl, const uint8_t* /*name*/, size_t /*length*/, SSL_SESSION** session) {
    constexpr std::array<uint8_t, 2> kAes128GcmSha256{0x13, 0x01};
    const crypto::Block& key = static_cast<TlsWire*>(SSL_get_app_data(ssl))->key_;
    *session = SSL_SESSION_new();
    if (*session != nullptr && SSL_SESSION_set1_master_key(*session, key.data(), key.size()) > 0 &&
        SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, kAes128GcmSha256.data())) > 0 &&
        SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION) > 0) {
      return 1;
    }
    SSL_SESSION_free(std::exchange(*session, nullptr));
    return 0;
  }

  static int offer_key(SSL* ssl, const EVP_MD* /*hash*/, const uint8_t** name, size_t* length,
                       SSL_SESSION** session) {
    constexpr std::string_view kName = "tutti";
    *name = reinterpret_cast<const uint8_t*>(kName.data());
    *length = kName.size();
    return find_key(ssl, *name, *length, session);
  }

  static BIO_METHOD* make_method() {
    BIO_METHOD* method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tutti");
    crypto::check(method != nullptr, "start TLS");
    BIO_meth_set_write_ex(method, write);
    BIO_meth_set_read_ex(method, read);
    BIO_meth_set_ctrl(method, control);
    return method;
  }

  static SSL_CTX* make_context() {
    SSL_CTX* context = SSL_CTX_new(TLS_method());
    crypto::check(context != nullptr &&
                      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) > 0 &&
                      SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) > 0 &&
                      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") > 0,
                  "start TLS 1.3");
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    // A ticket would lie unread in a socket that only sends, and make closing it drop data.
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_clear_options(context, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, kReadAheadBytes);
    return context;
  }
};

TlsWire::TlsWire(StreamSocket socket, const crypto::Block& key, Role role,
                 uint64_t records_under_one_key)
    : socket_(std::move(socket)),
      key_(key),
      output_(std::make_unique_for_overwrite<std::byte[]>(kOutputBytes)),
      records_under_one_key_(records_under_one_key) {
  const crypto::Use use;
  has_failed_ = !use;
  if (!use) return;
  static BIO_METHOD* const method = Callbacks::make_method();
  static SSL_CTX* const context = Callbacks::make_context();
  BIO* bio = BIO_new(method);
  ssl_ = bio != nullptr ? SSL_new(context) : nullptr;
  if (ssl_ == nullptr) BIO_free(bio);
  crypto::check(ssl_ != nullptr, "open a connection");
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_, bio, bio);
  SSL_set_app_data(ssl_, this);
  // A server has no certificate and a client trusts none, so only the key gets a peer through.
  SSL_set_verify(ssl_, role == Role::client ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  role == Role::client ? SSL_set_connect_state(ssl_) : SSL_set_accept_state(ssl_);
}

TlsWire::~TlsWire() {
  if (const crypto::Use use; use) SSL_free(ssl_);
}

void TlsWire::note_failure() {
  has_failed_ = true;
  ERR_clear_error();  // or the program's own use of OpenSSL would find it
}

bool TlsWire::shake_hands() {
  const crypto::Use use;
  has_failed_ |= !use;
  if (has_failed_) return false;
  may_read_socket_ = true;
  is_starved_ = false;
  const bool is_through = SSL_do_handshake(ssl_) > 0;
  if (!is_through && !is_starved_) note_failure();
  // A new connection's buffer takes so few bytes whole, or the connection is no good.
  has_failed_ |= !flush();
  may_hold_input_ = is_through && SSL_has_pending(ssl_) > 0;
  return is_through && !has_failed_;
}

crypto::Block TlsWire::session_name() const {
  constexpr std::string_view kLabel = "EXPERIMENTAL tutti connection";
  const crypto::Use use;
  crypto::Block name;
  if (!use || SSL_export_keying_material(ssl_, name.data(), name.size(), kLabel.data(),
                                         kLabel.size(), nullptr, 0, 0) <= 0) {
    return crypto::random();  // the other end has another, so the connection serves nobody
  }
  return name;
}

// Sending

bool TlsWire::flush() {
  if (output_start_ != output_end_) {
    output_start_ += socket_.send(std::span(&output_[output_start_], output_end_ - output_start_));
  }
  if (output_start_ == output_end_ || broken()) output_start_ = output_end_ = 0;
  return output_end_ == 0;
}

bool TlsWire::write_record(const void* data, size_t bytes) {
  size_t written = 0;
  const bool renews_key = ++records_ % records_under_one_key_ == 0;
  if ((renews_key && SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) <= 0) ||
      SSL_write_ex(ssl_, data, bytes, &written) <= 0) {
    note_failure();
  }
  return !has_failed_;
}

// Fills the output with one batch, from `skip` bytes into the parts. Short parts share a record.
size_t TlsWire::encrypt(std::span<const iovec> parts, size_t skip) {
  std::array<std::byte, kRecordBytes> gathered;
  size_t filled = 0;
  size_t done = 0;
  for (const iovec& part : parts) {
    std::span rest(static_cast<const std::byte*>(part.iov_base), part.iov_len);
    const size_t skipped = std::min(skip, rest.size());
    skip -= skipped;
    for (rest = rest.subspan(skipped); !rest.empty();) {
      size_t piece = std::min(rest.size(), kRecordBytes - filled);
      const bool is_whole = piece == kRecordBytes;
      const bool is_full = filled + piece == kRecordBytes;
      // OpenSSL copies each record. On Zen 3, the C library's copy is several times as slow unless
      // both ends lie alike in their cache lines, so a long part's next record begins where they
      // do.
      if (is_full && rest.size() > 2 * kRecordBytes) {
        piece -= std::min(piece,
                          (reinterpret_cast<uintptr_t>(&rest[piece]) - plaintext_at_) % kCacheLine);
      }
      if (!is_whole) std::memcpy(&gathered[filled], rest.data(), piece);
      filled += piece;
      if (is_full) {
        if (!write_record(is_whole ? rest.data() : gathered.data(), filled)) return 0;
        done += std::exchange(filled, 0);
        if (done > kBatchBytes) return done;
      }
      rest = rest.subspan(piece);
    }
  }
  return filled == 0 || write_record(gathered.data(), filled) ? done + filled : 0;
}

size_t TlsWire::send(std::span<const iovec> parts) {
  const crypto::Use use;
  has_failed_ |= !use;
  size_t wanted = 0;
  for (const iovec& part : parts) wanted += part.iov_len;
  size_t sent = 0;
  while (flush() && !broken() && sent < wanted) sent += encrypt(parts, sent);
  return sent;
}

size_t TlsWire::unconfirmed() const {
  return broken() ? 0 : output_end_ - output_start_ + socket_.unconfirmed();
}

// Receiving

size_t TlsWire::read_record(void* place, size_t room) {
  if (has_failed_ || (!may_read_socket_ && SSL_has_pending(ssl_) <= 0)) return 0;
  is_starved_ = false;
  size_t bytes = 0;
  if (SSL_read_ex(ssl_, place, room, &bytes) > 0) return bytes;
  if (!is_starved_) note_failure();
  return 0;
}

size_t TlsWire::decrypt(std::span<const iovec> parts, bool reads_socket) {
  const crypto::Use use;
  has_failed_ |= !use;
  may_read_socket_ = reads_socket;
  size_t total = 0;
  for (const iovec& part : parts) {
    for (size_t filled = 0; filled < part.iov_len;) {
      const size_t bytes =
          read_record(static_cast<char*>(part.iov_base) + filled, part.iov_len - filled);
      if (bytes == 0) {
        may_hold_input_ = false;
        return total;
      }
      filled += bytes;
      total += bytes;
    }
  }
  may_hold_input_ = !has_failed_ && SSL_has_pending(ssl_) > 0;
  return total;
}

bool TlsWire::watch(short events, std::vector<pollfd>& fds) {
  fds.push_back({socket_.fd(), events});
  return (events & POLLIN) == 0 || !(may_hold_input_ || has_failed_);
}

}  // namespace tutti
