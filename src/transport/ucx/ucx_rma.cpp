#include "transport/ucx/ucx_rma.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>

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

// Only this text tells what each lane is for: "lane[1]:  2:rc_mlx5/mlx5_0:1.0 md[4] ... rma_bw#0".
// If its form ever changes, accesses go in frames.
bool has_rdma_lane(ucp_ep_h endpoint) {
  char* text = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&text, &bytes);
  if (stream == nullptr) return false;
  library().ucp_ep_print_info(endpoint, stream);
  std::fclose(stream);
  const std::unique_ptr<char, void (*)(void*)> owner(text, std::free);
  std::istringstream lines(text != nullptr ? text : "");
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* word) { return line.find(word) != std::string::npos; };
    if (has("lane[") && (has(":rc_") || has(":dc_")) && has(" rma")) return true;
  }
  return false;
}

}  // namespace

bool UcxRma::is_available() {
  if (is_available_) return *is_available_;
  if (!worker_.context().may_wire_up()) return false;
  const auto lock = worker_.lock();
  if (endpoint_ != nullptr) is_available_ = !endpoint_has_failed_ && has_rdma_lane(endpoint_);
  return is_available_.value_or(false);
}

std::unique_ptr<Rma::Exposure> UcxRma::expose(std::span<std::byte> memory) {
  return std::make_unique<ExposedMemory>(worker_, memory);
}

void UcxRma::learn(uint64_t region, std::string_view key) {
  const auto lock = worker_.lock();
  regions_.erase(region);
  const auto address = unpack<uint64_t>(key);
  const auto bytes = unpack<uint64_t>(key);
  ucp_rkey_h unpacked = nullptr;
  if (!address || !bytes || key.empty() || endpoint_ == nullptr || endpoint_has_failed_ ||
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
  // The peer may have closed the region meanwhile.
  has_failed_ |= region == nullptr || endpoint_has_failed_;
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
