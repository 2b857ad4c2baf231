#include "ccu/instance.hpp"

#include <utility>

namespace tutti::cann::ccu {
namespace {

constexpr unsigned kIdShift = 32;
constexpr unsigned kKindShift = 28;
constexpr uint64_t kIndexMask = (uint64_t{1} << kKindShift) - 1;

struct Instances {
  std::mutex mutex;
  std::map<uint32_t, std::shared_ptr<Instance>> by_id;
};

// Not per process: a forked child must not take its parent's handles for its own.
std::atomic<uint32_t> last_id{0};

}  // namespace

Instance::Instance(uint32_t id, const std::shared_ptr<Communicator>& comm)
    : id_(id), comm_(comm), rank_(comm->rank()), size_(comm->size()), name_(comm->name()) {
  if (comm->local_size() < size_) layers_.push_back(1);

  const bool gathered = setting("TUTTI_CHECK") != 0;
  const bool refused = !gathered && !environment("TUTTI_CHECK").empty();
  tutti_check_level level = refused ? TUTTI_CHECK_NONE : TUTTI_CHECK_NEW;
  if (strict()) level = TUTTI_CHECK_STRICT;
  checks_ = level == TUTTI_CHECK_NONE ? Checks::none : Checks::aside;
  if (gathered) checks_ = Checks::gathered;

  // No rank has a channel to itself.
  std::vector<uint64_t> spare(size_);
  for (int rank = 0; rank < size_; ++rank) spare[rank] = rank * Channel::kEndBytes;
  tutti_kernel_checker* made = nullptr;
  check(tutti_kernel_checker_create(comm->native(), level, spare.data(), &made));
  checker_.reset(made);
}

std::shared_ptr<Instance> Instance::of(HcclComm comm) {
  const std::shared_ptr<Communicator> owner = Communicator::of(comm);
  Instances& all = per_process<Instances>();
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.by_id, [](const auto& entry) { return entry.second->comm_.expired(); });
  for (const auto& [id, instance] : all.by_id) {
    if (!instance->comm_.owner_before(owner) && !owner.owner_before(instance->comm_))
      return instance;
  }
  const uint32_t id = ++last_id;
  const auto made = std::make_shared<Instance>(id, owner);
  for (const auto& [other_id, other] : all.by_id) {
    if (other->device_ == made->device_ && other->name_ == made->name_)
      other->shares_device_ = made->shares_device_ = true;
  }
  return all.by_id.emplace(id, made).first->second;
}

std::shared_ptr<Instance> Instance::behind(uint64_t handle, Kind kind) {
  Instances& all = per_process<Instances>();
  const std::lock_guard lock(all.mutex);
  const auto found = all.by_id.find(handle >> kIdShift);
  if (found == all.by_id.end()) return nullptr;
  const Instance& instance = *found->second;
  return instance.comm_.expired() || instance.index_of(handle, kind) == SIZE_MAX ? nullptr
                                                                                 : found->second;
}

std::shared_ptr<Communicator> Instance::comm() const {
  std::shared_ptr<Communicator> live = comm_.lock();
  if (!live) fail_with(CCU_E_PTR, "the communicator has been destroyed.");
  return live;
}

uint64_t Instance::handle_of(Kind kind, size_t index) const {
  return uint64_t{id_} << kIdShift | uint64_t{kind} << kKindShift | index;
}

size_t Instance::index_of(uint64_t handle, Kind kind) const {
  return (handle & ~kIndexMask) == handle_of(kind, 0) ? handle & kIndexMask : SIZE_MAX;
}

CommLink* Instance::link(uint32_t layer, uint32_t from, uint32_t to) {
  constexpr CommProtocol kProtocol = COMM_PROTOCOL_UB_CTP;
  const auto endpoint = [&](uint32_t rank) {
    const auto host = static_cast<uint32_t>(comm()->host_of(static_cast<int>(rank)));
    return EndpointDesc{kProtocol, {rank}, {host}};
  };
  const CommLink made{endpoint(from), endpoint(to), {kProtocol}};
  const bool one_host = made.srcEndpointDesc.loc.host == made.dstEndpointDesc.loc.host;
  if (from == to || layer != (one_host ? 0 : 1)) return nullptr;
  const std::lock_guard lock(mutex_);
  return &links_.try_emplace({from, to}, made).first->second;
}

uint64_t Instance::acquire_thread(const std::shared_ptr<Stream>& stream) {
  const std::lock_guard lock(mutex_);
  for (size_t index = threads_.size(); index-- > 0;) {
    if (threads_[index].lock() == stream) return handle_of(thread, index);
  }
  check(tutti_kernel_checker_add_stream(checker()));
  threads_.push_back(stream);
  return handle_of(thread, threads_.size() - 1);
}

std::shared_ptr<Stream> Instance::stream_of(uint64_t handle) {
  const size_t index = index_of(handle, thread);
  const std::lock_guard lock(mutex_);
  return index < threads_.size() ? threads_[index].lock() : nullptr;
}

uint64_t Instance::acquire_channel(uint32_t peer, uint32_t number) {
  if (peer >= static_cast<uint32_t>(size_) || peer == static_cast<uint32_t>(rank_)) {
    fail_argument("remoteRank is {}, which is no peer of rank {} of {}.", peer, rank_, size_);
  }
  if (number >= kMostChannels / size_) {
    fail_argument("{} ranks can have {} channels to each peer.", size_, kMostChannels / size_);
  }
  const size_t index = number * size_ + peer;
  const std::lock_guard lock(mutex_);
  acquired_[index] = true;
  return handle_of(channel, index);
}

std::optional<Channel> Instance::channel_of(uint64_t handle) {
  const size_t index = index_of(handle, channel);
  const std::lock_guard lock(mutex_);
  if (index >= acquired_.size() || !acquired_[index]) return {};
  const int peer = static_cast<int>(index % size_);
  return Channel{peer, index * Channel::kEndBytes, (index - peer + rank_) * Channel::kEndBytes};
}

uint64_t Instance::take_words(uint32_t count, const std::string& name, bool numbered) {
  if (count > kMostSharedWords - words_taken_) {
    fail_with(CCU_E_UNAVAIL,
              "a communicator has room for {} reserved variables, reserved events and tags.",
              kMostSharedWords);
  }
  const uint32_t first = std::exchange(words_taken_, words_taken_ + count);
  const uint64_t offset = kMostChannels * Channel::kEndBytes + first * kWordBytes;
  names_[offset] = {program::Space::board, rank_, offset, kWordBytes, name, numbered ? count : 0};
  return offset;
}

uint64_t Instance::reserve(Kind kind, uint32_t count) {
  const std::lock_guard lock(mutex_);
  const char* name = kind == events ? "reserved event" : "reserved variable";
  reservations_.push_back({take_words(count, name, true), count});
  return handle_of(kind, reservations_.size() - 1);
}

std::optional<Reservation> Instance::reservation_of(uint64_t handle, Kind kind) {
  const size_t index = index_of(handle, kind);
  const std::lock_guard lock(mutex_);
  if (index >= reservations_.size()) return {};
  return reservations_[index];
}

uint64_t Instance::word_of_tag(const std::string& tag) {
  const std::lock_guard lock(mutex_);
  if (const auto known = tags_.find(tag); known != tags_.end()) return known->second;
  return tags_.emplace(tag, take_words(1, fmt::format("tag \"{:.200}\"", tag), false))
      .first->second;
}

program::Name Instance::name_at(int rank, uint64_t offset) {
  const uint64_t end = offset / Channel::kEndBytes;
  if (end >= kMostChannels) {
    const std::lock_guard lock(mutex_);
    return std::prev(names_.upper_bound(offset))->second;
  }
  const uint64_t word = offset % Channel::kEndBytes / kWordBytes;
  const uint64_t number = end / size_;
  return {program::Space::board, rank, offset, kWordBytes,
          fmt::format("{} {} (channel {}to rank {})", word % 2 == 0 ? "notify" : "variable",
                      word / 2, number != 0 ? fmt::format("{} ", number) : "", end % size_)};
}

void Instance::start_registration() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(registering_, true)) {
    fail_with(CCU_E_INTERNAL, "a registration is open. Call HcommCcuKernelRegisterEnd first.");
  }
}

void Instance::check_registering() {
  const std::lock_guard lock(mutex_);
  if (!registering_) {
    fail_with(CCU_E_INTERNAL, "no registration is open. Call HcommCcuKernelRegisterStart first.");
  }
}

uint64_t Instance::add_kernel(Launchable launchable) {
  const std::lock_guard lock(mutex_);
  kernels_.push_back(std::make_unique<Launchable>(std::move(launchable)));
  return handle_of(kernel, kernels_.size() - 1);
}

void Instance::end_registration() {
  check_registering();
  const std::lock_guard lock(mutex_);
  registering_ = false;
  launchable_ = kernels_.size();
}

const Launchable& Instance::kernel_of(uint64_t handle) {
  const size_t index = index_of(handle, kernel);
  const std::lock_guard lock(mutex_);
  if (index >= kernels_.size()) fail_with(CCU_E_PTR, "{:#x} is not a kernel.", handle);
  if (index >= launchable_) {
    fail_with(CCU_E_INTERNAL, "kernel \"{}\" is not ready. Call HcommCcuKernelRegisterEnd first.",
              kernels_[index]->name);
  }
  return *kernels_[index];
}

CcuResult ccu_code(const Failure& failure) {
  if (failure.code != 0) return static_cast<CcuResult>(failure.code);
  switch (failure.status) {
    case TUTTI_ERROR_INVALID_ARGUMENT:
      return failure.null_pointer ? CCU_E_PTR : CCU_E_PARA;
    case TUTTI_ERROR_UNSUPPORTED:
      return CCU_E_NOT_SUPPORT;
    case TUTTI_ERROR_RESOURCES:
      return CCU_E_UNAVAIL;
    case TUTTI_ERROR_INTERNAL:
      return CCU_E_INTERNAL;
    default:
      return CCU_E_RUNTIME;
  }
}

}  // namespace tutti::cann::ccu
