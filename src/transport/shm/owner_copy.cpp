#include "transport/shm/owner_copy.hpp"

#include <cstring>

#include "base/arena.hpp"
#include "base/backoff.hpp"
#include "base/futex.hpp"
#include "base/thread.hpp"
#include "transport/memory_region.hpp"

namespace tutti {
namespace {

// An engine that has not answered by then has stopped looking, or has lost its core.
constexpr std::chrono::microseconds kEngineAnswersWithin{20};
constexpr size_t kBytesPerMicrosecond = 2000;  // a slow copy's
constexpr unsigned kMostWithoutEngine = 63;

struct Service {
  std::mutex mutex;                       // held while starting, and by whoever serves
  std::atomic<ArenaHead*> head{nullptr};  // null until it has started
  std::atomic<uint32_t> served{0};        // so many of the requests made have been looked at
};

void serve(CopyRequest& request) {
  // Acquire, paired with the asker's release: the request is whole.
  uint32_t state = request.state.load(std::memory_order_acquire);
  if (state == CopyRequest::asked) {
    const uint32_t count = std::min(request.count, CopyRequest::kMostPieces);
    std::span<std::byte> rest = request.data;
    uint32_t copied = 0;
    for (; copied < count; ++copied) {
      const auto [region, offset, bytes, verb] = request.pieces[copied];
      if (bytes > rest.size() ||
          !MemoryGrant::serve(request.grant, request.asker, static_cast<Verb>(verb),
                              {region, offset}, rest.first(bytes))) {
        break;
      }
      rest = rest.subspan(bytes);
    }
    request.count = copied;
    request.state.compare_exchange_strong(
        state, copied == count ? CopyRequest::done : CopyRequest::refused);
  }
  if (state == CopyRequest::abandoned) request.state.store(CopyRequest::idle);
}

void serve_all(Service& service, ArenaHead& head) {
  service.served.store(head.requests_made.load(), std::memory_order_relaxed);
  for (CopyRequest& request : head.requests) serve(request);
}

[[noreturn]] void serve_for_ever(Service& service, ArenaHead& head) {
  for (;;) {
    std::unique_lock lock(service.mutex);
    serve_all(service, head);
    const uint32_t served = service.served;
    lock.unlock();
    futex_wait(head.requests_made, served, after(INFINITY));
  }
}

CopyRequest* claim(ArenaHead& head) {
  for (CopyRequest& request : head.requests) {
    uint32_t idle = CopyRequest::idle;
    if (request.state.compare_exchange_strong(idle, CopyRequest::claimed)) return &request;
  }
  return nullptr;
}

}  // namespace

void start_owner_copies() {
  ArenaHead& head = Arena::mine().head();
  auto& service = per_process<Service>();
  const std::lock_guard lock(service.mutex);
  if (service.head != nullptr) return;
  start_background_thread("tutti-memory", [&] { serve_for_ever(service, head); }).detach();
  service.head = &head;
}

void serve_owner_copies() {
  auto& service = per_process<Service>();
  ArenaHead* head = service.head;
  if (head == nullptr || head->requests_made == service.served) return;
  const std::unique_lock lock(service.mutex, std::try_to_lock);
  if (lock) serve_all(service, *head);
}

bool OwnerCopy::begin(ArenaHead& owner) {
  pieces_.clear();
  pieces_.reserve(CopyRequest::kMostPieces);
  bytes_ = 0;
  owner_ = &owner;
  request_ = claim(owner);
  return request_ != nullptr;
}

bool OwnerCopy::add(Verb verb, RemoteAddress at, std::span<std::byte> data) {
  const std::span room = std::span(request_->data).subspan(bytes_);
  if (room.empty() || pieces_.size() == CopyRequest::kMostPieces) return false;
  const std::span piece = data.first(std::min(data.size(), room.size()));
  request_->pieces[pieces_.size()] = {at.region, at.offset, static_cast<uint32_t>(piece.size()),
                                      static_cast<uint8_t>(verb)};
  if (verb != Verb::get) std::memcpy(room.data(), piece.data(), piece.size());
  pieces_.push_back({piece, verb});
  bytes_ += piece.size();
  return piece.size() == data.size();
}

void OwnerCopy::ask() {
  request_->grant = grant_;
  request_->asker = rank_;
  request_->count = pieces_.size();
  // Release, paired with serve(): it sees the whole request.
  request_->state.store(CopyRequest::asked, std::memory_order_release);
  owner_->requests_made.fetch_add(1);
  if (!engine_answers()) futex_wake(owner_->requests_made);
}

// This must not yield. If the owner needs our core, so may a third process, which would keep it for
// a whole time slice, whereas a thread that is woken goes first.
bool OwnerCopy::engine_answers() {
  if (without_engine_ != 0) {
    --without_engine_;
    return false;
  }
  const Time until =
      now() + kEngineAnswersWithin + std::chrono::microseconds(bytes_ / kBytesPerMicrosecond);
  for (bool is_late = false; !is_late; relax()) {
    is_late = now() >= until;
    serve_owner_copies();  // the owner may be spinning here too
    if (request_->state.load(std::memory_order_relaxed) != CopyRequest::asked) {
      back_off_ = 0;
      return true;
    }
  }
  without_engine_ = back_off_;
  back_off_ = std::min(2 * back_off_ + 1, kMostWithoutEngine);
  return false;
}

std::optional<OwnerCopy::Answer> OwnerCopy::collect() {
  // Acquire, paired with the owner's answer: the bytes that it has copied are there.
  const uint32_t state = request_->state.load(std::memory_order_acquire);
  if (state == CopyRequest::asked) return std::nullopt;
  Answer answer{0, state != CopyRequest::done};
  pieces_.resize(std::min<size_t>(pieces_.size(), request_->count));
  for (const auto& [data, verb] : pieces_) {
    if (verb != Verb::put) std::memcpy(data.data(), &request_->data[answer.bytes], data.size());
    answer.bytes += data.size();
  }
  // Release, paired with the next asker's claim: we have read the data that it overwrites.
  std::exchange(request_, nullptr)->state.store(CopyRequest::idle, std::memory_order_release);
  return answer;
}

void OwnerCopy::cancel() {
  CopyRequest* request = std::exchange(request_, nullptr);
  if (request == nullptr) return;
  uint32_t asked = CopyRequest::asked;
  if (!request->state.compare_exchange_strong(asked, CopyRequest::abandoned)) {
    request->state = CopyRequest::idle;
  }
}

}  // namespace tutti
