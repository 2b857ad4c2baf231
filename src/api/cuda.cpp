// Streams that are CUDA's.

#include <tutti/cuda.h>

#include "api/cuda_stream.hpp"
#include "comm/cuda/resources.hpp"

using namespace tutti;

DeviceCalls& CudaStream::calls_of(const tutti_comm* comm) {
  Communicator& communicator = open(comm);
  const std::lock_guard lock(mutex_);
  std::erase_if(users_, [&](const std::weak_ptr<Communicator>& user) {
    return user.expired() || user.lock() == comm->communicator;
  });
  users_.push_back(comm->communicator);
  return *communicator.device_calls();
}

auto CudaStream::on_its_device(const auto& action) const {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Communicator> user = users_.empty() ? nullptr : users_.back().lock();
  lock.unlock();
  std::optional<cuda::OnDevice> on_device;
  if (const auto device = user ? user->device_calls()->device() : std::nullopt)
    on_device.emplace(*device);
  return action(static_cast<cuda::Stream>(handle_));
}

void CudaStream::synchronize() {
  on_its_device([](cuda::Stream stream) { cuda::runtime().synchronize(stream); });
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Communicator>> users = users_;
  lock.unlock();
  for (const std::weak_ptr<Communicator>& user : users) {
    if (const std::shared_ptr<Communicator> alive = user.lock()) usable(alive).check_alive();
  }
}

bool CudaStream::idle() const {
  return on_its_device([](cuda::Stream stream) { return cuda::runtime().is_idle(stream); });
}

void CudaStream::copy(const Copy& copy) const {
  const auto to = reinterpret_cast<uintptr_t>(copy.to);
  const auto from = reinterpret_cast<uintptr_t>(copy.from);
  if (copy.bytes == 0 || to == from) return;
  if (std::max(to, from) - std::min(to, from) < copy.bytes) {
    fail_argument("the ranges of a copy on a CUDA stream must not overlap.");
  }
  on_its_device(
      [&](cuda::Stream stream) { cuda::runtime().copy(stream, copy.to, copy.from, copy.bytes); });
}

tutti_status tutti_cuda_check(void) {
  return guarded([] { cuda::runtime(); });
}

tutti_status tutti_stream_from_cuda(void* cuda_stream, tutti_stream** stream) {
  return guarded([&] {
    required(stream, "the place for the new stream") = nullptr;
    *stream = new tutti_stream{.cuda = std::make_shared<CudaStream>(cuda_stream)};
  });
}

tutti_status tutti_comm_attach_cuda(tutti_comm* comm) {
  return guarded([&] { open(comm).device_calls()->attach(); });
}
