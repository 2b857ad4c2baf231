#include "transport/shm/owner_copy.hpp"

#include <cstring>

#include "base/arena.hpp"
#include "base/futex.hpp"
#include "base/thread.hpp"
#include "transport/memory_region.hpp"

namespace tutti {
namespace {

struct Service {
  std::mutex mutex;
  bool started = false;
};

void serve(CopyRequest& request) {
  // Acquire, paired with the asker's release: the request is whole.
  uint32_t state = request.state.load(std::memory_order_acquire);
  if (state == CopyRequest::asked) {
    const uint64_t bytes = request.bytes;
    const bool allowed = bytes <= request.data.size() &&
                         MemoryGrant::copy(request.grant, request.asker, request.address,
                                           {request.data.data(), bytes}, request.writes);
    request.state.compare_exchange_strong(state,
                                          allowed ? CopyRequest::done : CopyRequest::refused);
  }
  if (state == CopyRequest::abandoned) request.state.store(CopyRequest::idle);
}

[[noreturn]] void serve_for_ever(ArenaHead& head) {
  for (;;) {
    const uint32_t asked = head.requests_made.load();
    for (CopyRequest& request : head.requests) serve(request);
    futex_wait(head.requests_made, asked, after(INFINITY));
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
  if (service.started) return;
  start_background_thread("tutti-memory", [&] { serve_for_ever(head); }).detach();
  service.started = true;
}

OwnerCopy::Outcome OwnerCopy::advance(ArenaHead& owner, uint64_t address, std::span<std::byte> data,
                                      bool writes) {
  const auto piece = [&] {
    return data.subspan(copied_, std::min(data.size() - copied_, sizeof request_->data));
  };
  if (request_ != nullptr) {
    // Acquire, paired with the owner's answer: the bytes that it has copied are there.
    const uint32_t state = request_->state.load(std::memory_order_acquire);
    if (state == CopyRequest::asked) return Outcome::pending;
    const bool done = state == CopyRequest::done;
    if (done && !writes) std::memcpy(piece().data(), request_->data.data(), piece().size());
    // Release, paired with the next asker's claim: we have read the data that it overwrites.
    std::exchange(request_, nullptr)->state.store(CopyRequest::idle, std::memory_order_release);
    copied_ = done ? copied_ + piece().size() : 0;
    if (!done) return Outcome::refused;
  }
  if (copied_ == data.size()) {
    copied_ = 0;
    return Outcome::done;
  }

  request_ = claim(owner);
  if (request_ == nullptr) return Outcome::pending;
  request_->grant = grant_;
  request_->asker = rank_;
  request_->writes = writes;
  request_->address = address + copied_;
  request_->bytes = piece().size();
  if (writes) std::memcpy(request_->data.data(), piece().data(), piece().size());
  // Release, paired with serve(): it sees the whole request.
  request_->state.store(CopyRequest::asked, std::memory_order_release);
  owner.requests_made.fetch_add(1);
  futex_wake(owner.requests_made);
  return Outcome::pending;
}

void OwnerCopy::cancel() {
  copied_ = 0;
  CopyRequest* request = std::exchange(request_, nullptr);
  if (request == nullptr) return;
  uint32_t asked = CopyRequest::asked;
  if (!request->state.compare_exchange_strong(asked, CopyRequest::abandoned)) {
    request->state = CopyRequest::idle;
  }
}

}  // namespace tutti
