#include "transport/ucx/ucx_rma.hpp"

#include <algorithm>

#include "base/packing.hpp"
#include "transport/ucx/registration.hpp"

namespace tutti::ucx {
namespace {

class ExposedMemory final : public Rma::Exposure {
 public:
  ExposedMemory(Worker& worker, std::span<std::byte> memory)
      : worker_(worker), memory_(memory), registration_(worker.context(), memory, true) {}

  std::string key() const override {
    const std::string key = registration_.key();
    if (key.empty()) return {};
    return pack(reinterpret_cast<uint64_t>(memory_.data())) + pack(uint64_t{memory_.size()}) + key;
  }

  void revoke() override {
    const auto lock = worker_.lock();
    worker_.shut_down();
  }

  void revoke_soon() override {
    const auto lock = worker_.lock();
    worker_.shut_down_soon();
  }

 private:
  Worker& worker_;
  std::span<std::byte> memory_;
  Registration registration_;
};

}  // namespace

std::unique_ptr<Rma::Exposure> UcxRma::expose(std::span<std::byte> memory) {
  return std::make_unique<ExposedMemory>(worker_, memory);
}

void UcxRma::learn(uint64_t region, std::string_view key) {
  const auto lock = worker_.lock();
  regions_.erase(region);
  const auto address = unpack<uint64_t>(key);
  const auto bytes = unpack<uint64_t>(key);
  ucp_rkey_h unpacked = nullptr;
  if (!address || !bytes || key.empty() || endpoint_ == nullptr ||
      ucx_.ucp_ep_rkey_unpack(endpoint_, key.data(), &unpacked) != UCS_OK) {
    return;
  }
  regions_.emplace(region, Region{*address, *bytes, {unpacked, ucx_.ucp_rkey_destroy}});
}

const UcxRma::Region* UcxRma::find(RemoteAddress at, size_t bytes) const {
  const auto found = regions_.find(at.region);
  if (found == regions_.end()) return nullptr;
  const Region& region = found->second;
  return at.offset <= region.bytes && bytes <= region.bytes - at.offset ? &region : nullptr;
}

bool UcxRma::reaches(RemoteAddress at, size_t bytes) const {
  const auto lock = worker_.lock();
  return find(at, bytes) != nullptr;
}

void UcxRma::start(RemoteAddress at, std::span<std::byte> local, bool writes) {
  const auto lock = worker_.lock();
  if (worker_.handle() == nullptr) return;
  const Region* region = find(at, local.size());
  has_failed_ |= region == nullptr;  // the peer has closed it meanwhile
  if (has_failed_) return;
  Access& access = accesses_.emplace_back(Access{region->key});
  if (local.empty()) return;
  const uint64_t address = region->address + at.offset;
  if (writes) {
    access.transfer = Request(ucx_.ucp_put_nbx(endpoint_, local.data(), local.size(), address,
                                               access.key.get(), &kPlain));
    // A put's own request says only that its buffer is free again.
    access.flush = Request(ucx_.ucp_ep_flush_nbx(endpoint_, &kPlain));
  } else {
    access.transfer = Request(ucx_.ucp_get_nbx(endpoint_, local.data(), local.size(), address,
                                               access.key.get(), &kPlain));
  }
  worker_.signal();
}

size_t UcxRma::count_finished() {
  const auto lock = worker_.lock();
  size_t count = 0;
  for (; has_news(); accesses_.pop_front(), ++count) {
    const Access& first = accesses_.front();
    has_failed_ |= !first.transfer.has_succeeded() || !first.flush.has_succeeded();
    if (has_failed_) break;
  }
  return count;
}

bool UcxRma::is_busy() const { return std::ranges::any_of(accesses_, &Access::is_pending); }

void UcxRma::clear() {
  accesses_.clear();
  regions_.clear();
}

}  // namespace tutti::ucx
