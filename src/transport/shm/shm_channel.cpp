#include "transport/shm/shm_channel.hpp"

#include <cstring>
#include <list>

#include "transport/keyed_region.hpp"
#include "transport/shm/owner_copy.hpp"

namespace tutti {
namespace {

constexpr size_t kMostLanesToAwait = 16;

// What is mapped is done at once. Only copies by the owner take time, and whatever is issued
// meanwhile waits behind them. Each request to the owner costs a hand-over between processes, so
// copies are gathered into one until a flush finds that none was issued since the last.
class ShmChannel final : public Channel {
 public:
  ShmChannel(Host& host, int peer)
      : host_(host), peer_(peer), owner_copy_(host.grant_key(peer), host.rank()) {}

  void put(RemoteAddress to, std::span<const std::byte> data) override {
    issue({Verb::put, to, {const_cast<std::byte*>(data.data()), data.size()}});
  }
  void get(RemoteAddress from, std::span<std::byte> data) override {
    issue({Verb::get, from, data});
  }
  void signal(RemoteAddress at, Signal how, uint64_t value) override {
    constexpr std::array kVerbs = {Verb::store, Verb::set_bits, Verb::add};
    issue({kVerbs[static_cast<size_t>(how)], at, {}, value});
  }
  void fetch_add(RemoteAddress at, uint64_t value, uint64_t& before) override {
    issue({Verb::add, at, std::as_writable_bytes(std::span(&before, 1)), value});
  }

  bool found_closed(uint64_t key, uint64_t count) override { return closed_.has(key, count); }

  Status flush(uint64_t count) override {
    if (owner_copy_.is_under_way()) collect_copies();
    carry_out_waiting();
    if (flushes_to_gather_ != 0) {
      --flushes_to_gather_;
    } else if (!waiting_.empty() && !owner_copy_.is_under_way()) {
      ask_owner();
    }
    if (first_refused_ <= count) return Status::refused;
    return done_ >= count ? Status::done : Status::pending;
  }

  void cancel() override {
    owner_copy_.cancel();
    if (!waiting_.empty()) host_.count_polled_channel(-1);
    waiting_.clear();
    done_ = issued_;
    if (std::exchange(pointers_for_writing_, 0) != 0) host_.writes_to(peer_).clear();
  }

  void open(uint64_t /*key*/, std::span<std::byte> /*buffer*/) override {}
  void close(uint64_t /*key*/) override {}

  bool may_reach(uint64_t address, size_t bytes) override {
    return !host_.is_revoked_by(peer_) && process().arena_head().directory.covers(address, bytes);
  }

  std::byte* map(uint64_t address, size_t bytes, bool for_writing) override {
    std::byte* pointer = process().map_address(address, bytes);
    if (pointer == nullptr || !for_writing) return pointer;
    // Both are sequentially consistent, as in Host::revoke(): either we see that we may not write,
    // or the peer sees where we do.
    host_.writes_to(peer_).include(address, bytes);
    ++pointers_for_writing_;
    if (!host_.is_revoked_by(peer_)) return pointer;
    unmap();
    return nullptr;
  }

  void unmap() override {
    if (--pointers_for_writing_ == 0) host_.writes_to(peer_).clear();
  }

 private:
  struct Operation {
    Verb verb;
    RemoteAddress at;
    std::span<std::byte> data;
    uint64_t value = 0;

    bool is_on_word() const { return verb > Verb::get; }
    size_t bytes() const { return is_on_word() ? sizeof value : data.size(); }
  };

  struct Waiting : Operation {
    std::array<std::byte, kCacheLine> short_data = {};
    Status status = Status::pending;  ///< as the owner has answered; `at` and `data` are the rest
  };

  Process& process() const { return host_.process(peer_); }

  void issue(const Operation& operation) {
    if (waiting_.empty() && operation.at.region == RemoteAddress::kWindow) {
      ++issued_;
      ++done_;
      if (first_refused_ == UINT64_MAX)
        apply(operation, host_.window_bytes(peer_) + operation.at.offset);
      return;
    }
    Waiting& waiting = waiting_.emplace_back(Waiting{operation});
    if (operation.verb == Verb::put && operation.data.size() <= kCacheLine) {
      std::ranges::copy(operation.data, waiting.short_data.begin());
      waiting.data = std::span(waiting.short_data).first(operation.data.size());
    }
    if (waiting_.size() == 1) host_.count_polled_channel(1);
    ++issued_;
    flushes_to_gather_ = std::max<size_t>(flushes_to_gather_, 1);
    carry_out_waiting();
  }

  // It stops at one that the owner has to copy.
  void carry_out_waiting() {
    while (!waiting_.empty()) {
      // After a refusal nothing is done: a signal must not tell the peer of data that never came.
      if (first_refused_ == UINT64_MAX) {
        const Status status = carry_out(waiting_.front());
        if (status == Status::pending) return;
        if (status == Status::refused) first_refused_ = done_ + 1;
      }
      ++done_;
      waiting_.pop_front();
      if (waiting_.empty()) host_.count_polled_channel(-1);
    }
  }

  Status carry_out(const Waiting& operation) {
    const auto& [region, offset] = operation.at;
    if (operation.status == Status::refused && operation.at.is_keyed()) return note_closed(region);
    if (operation.status == Status::done && operation.is_on_word()) host_.wake(peer_);
    if (operation.status != Status::pending || owner_copy_.is_under_way()) return operation.status;
    if (region == RemoteAddress::kWindow) {
      apply(operation, host_.window_bytes(peer_) + offset);
      return Status::done;
    }
    if (operation.at.is_keyed()) return carry_out_keyed(operation);
    if (region != RemoteAddress::kMemory || !may_reach(offset, operation.bytes())) {
      return Status::refused;
    }
    // The owner has a thread for copies only if it has registered ordinary memory.
    std::byte* pointer = map(offset, operation.bytes(), operation.verb != Verb::get);
    if (pointer == nullptr) return operation.bytes() == 0 ? Status::done : Status::pending;
    apply(operation, pointer);
    if (operation.verb != Verb::get) unmap();
    return Status::done;
  }

  Status carry_out_keyed(const Operation& operation) {
    const MappedRegion region(host_, peer_, operation.at.region);
    const auto& [key, offset] = operation.at;
    if (!region.is_open()) return note_closed(key);
    if (operation.bytes() == 0) return Status::done;
    std::byte* pointer = region.find(offset, operation.bytes());
    if (pointer == nullptr) return region.is_mapped() ? Status::refused : Status::pending;
    if (!operation.is_on_word()) {
      return region.copy(operation.verb, offset, operation.data) ? Status::done : note_closed(key);
    }
    const MappedRegion::Visit visit(region);
    if (!visit) return note_closed(key);
    apply(operation, pointer);
    return Status::done;
  }

  Status note_closed(uint64_t key) {
    closed_.note(key, done_ + 1);
    return Status::done;
  }

  void ask_owner() {
    // Looking into the peer's directory may throw, so no request is claimed until that is over.
    auto end = std::next(waiting_.begin());
    for (size_t count = 1; count < CopyRequest::kMostPieces && end != waiting_.end(); ++count) {
      const bool is_copy =
          end->at.region == RemoteAddress::kMemory && !end->is_on_word() && !end->data.empty();
      if (!is_copy || !may_reach(end->at.offset, end->data.size())) break;
      ++end;
    }
    if (!owner_copy_.begin(process().arena_head())) return;
    if (Waiting& first = waiting_.front(); first.is_on_word()) {
      if (first.data.empty()) first.data = std::span(first.short_data).first(sizeof first.value);
      std::memcpy(first.data.data(), &first.value, sizeof first.value);
    }
    for (auto next = waiting_.begin(); next != end; ++next) {
      if (!owner_copy_.add(next->verb, next->at, next->data)) break;
    }
    owner_copy_.ask();
    collect_copies();
    carry_out_waiting();
  }

  void collect_copies() {
    const std::optional<OwnerCopy::Answer> answer = owner_copy_.collect();
    if (!answer) {
      if (host_.is_revoked_by(peer_)) owner_copy_.cancel();  // carry_out() then refuses the first
      return;
    }
    ++progress_;
    auto operation = waiting_.begin();
    for (size_t left = answer->bytes; left != 0;) {
      const size_t bytes = std::min(left, operation->data.size());
      left -= bytes;
      operation->at.offset += bytes;
      operation->data = operation->data.subspan(bytes);
      if (operation->data.empty()) operation++->status = Status::done;
    }
    if (answer->refused && operation != waiting_.end()) operation->status = Status::refused;
    // Lanes that are out of step would stay so, in two requests that take turns. So those that have
    // their answer get a round to catch up, in which each of the others flushes once.
    const auto left_behind = static_cast<size_t>(std::distance(operation, waiting_.end()));
    flushes_to_gather_ = left_behind != 0 && left_behind <= kMostLanesToAwait ? left_behind + 2 : 0;
  }

  static void copy(Verb verb, std::byte* theirs, std::span<std::byte> ours) {
    if (ours.empty()) return;
    verb == Verb::put ? std::memmove(theirs, ours.data(), ours.size())
                      : std::memmove(ours.data(), theirs, ours.size());
  }

  void apply(const Operation& operation, std::byte* place) {
    const auto& [verb, at, data, value] = operation;
    if (!operation.is_on_word()) return copy(verb, place, data);
    const uint64_t before = change_word(verb, place, value);
    if (data.empty()) return host_.wake(peer_);
    std::memcpy(data.data(), &before, sizeof before);
  }

  Host& host_;
  int peer_;
  OwnerCopy owner_copy_;
  std::list<Waiting> waiting_;
  size_t flushes_to_gather_ = 0;
  uint64_t done_ = 0;
  uint64_t first_refused_ = UINT64_MAX;  // counting from 1
  ClosedRegions closed_;
  size_t pointers_for_writing_ = 0;
};

}  // namespace

std::unique_ptr<Channel> open_shm_channel(Host& host, int peer) {
  return std::make_unique<ShmChannel>(host, peer);
}

}  // namespace tutti
