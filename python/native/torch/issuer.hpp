// Takes a planned operation to the host or the device, now or as part of a coalesced one.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "device_work.hpp"
#include "plans.hpp"

namespace tutti::python {

struct Operation {
  const char* title;
  c10d::OpType type;
  tutti_call_kind kind;
  /// Gloo advances the version counter of some operations' outputs, by copying into them. Programs
  /// rely on both: that autograd then notices, and that it lets the other operations pass.
  bool advances_versions = false;

  constexpr Operation advancing(bool advances = true) const {
    return {title, type, kind, advances};
  }
  constexpr bool is_message() const { return kind == TUTTI_SEND || kind == TUTTI_RECV; }
};

struct Manner {
  template <class Opts>
  Manner(const Opts& opts) : blocking(!opts.asyncOp), timeout(seconds_of(opts.timeout)) {}
  Manner() = default;

  bool blocking = false;
  std::optional<double> timeout;
};

class Issuer {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;

  Issuer(std::shared_ptr<Group> group, int rank, int size)
      : group_(std::move(group)), rank_(rank), size_(size) {}

  /// `first` runs once the plan has been accepted, and before its calls.
  Handle operator()(const Operation& operation, at::TensorList inputs, Manner manner,
                    c10::function_ref<void(Planner)> plan,
                    c10::function_ref<void()> first = nullptr) {
    Span span(operation.title, inputs);
    Batch batch;
    try {
      plan(Planner{batch, static_cast<size_t>(rank_), static_cast<size_t>(size_)});
      if (batch.device()) group_->check_device(*batch.device());
    } catch (const std::exception&) {
      group_->refuse(operation.kind, inputs.empty() ? batch.on_device() : !inputs[0].is_cpu());
      rethrow_within(c10::str("rank ", rank_, " of ", size_, ": ", operation.title, ": "));
    }
    if (operation.advances_versions) std::ranges::for_each(batch.results(), advance_version);
    const Group::OwnTimeout own_timeout(*group_, manner.timeout);
    if (first) first();
    if (batch.on_device()) return on_device(operation, std::move(batch), manner.blocking);
    if (manner.blocking) {
      group_->run(batch, manner.timeout);
      return finished(operation);
    }
    const auto transfer = group_->start(std::move(batch), std::move(span), operation.is_message());
    const std::lock_guard lock(mutex_);
    if (coalesced_) coalesced_->transfers.push_back(transfer);
    // The library gives a pending call at least the group's timeout, so a shorter one is the
    // wait's.
    if (manner.timeout >= group_->timeout()) manner.timeout.reset();
    return c10::make_intrusive<Work>(rank_, operation.type, group_, Transfers{transfer},
                                     manner.timeout);
  }

  void start_coalescing() { swap_coalesced(Coalesced()); }

  Handle end_coalescing() {
    constexpr c10d::OpType kType = c10d::OpType::COALESCED;
    Coalesced all = swap_coalesced(std::nullopt).value_or(Coalesced());
    const bool has_messages = !all.device_messages.batches.empty();
    auto on_host = c10::make_intrusive<Work>(rank_, kType, group_, std::move(all.transfers));
    if (!has_messages && !all.device_collective) return on_host;

    Handle on_device = all.device_collective;
    if (has_messages) {
      DeviceQueue& queue = *group_->device_queue();
      if (all.device_collective) {
        const c10::StreamGuard guard(queue.stream(DeviceQueue::kMessages));
        all.device_collective->synchronize();
      }
      on_device = c10::make_intrusive<DeviceWork>(
          rank_, kType, group_, queue, DeviceQueue::kMessages, std::move(all.device_messages));
    }
    on_host->wait();  // a device's handle cannot stand for calls on the host as well
    return on_device;
  }

 private:
  /// On the host, messages never block each other, so only their handles are collected. On a
  /// device they must start together.
  struct Coalesced {
    Transfers transfers;
    DeviceBatches device_messages;
    Handle device_collective;  ///< the last, which follows the others on their stream
  };

  Handle on_device(const Operation& operation, Batch batch, bool blocking) {
    DeviceQueue& queue = group_->attach(*batch.device());
    if (blocking) {
      group_->count_collective();
      queue.submit(group_->comm().get(), DeviceQueue::kSynchronous, {&batch, 1});
      return finished(operation);
    }
    const auto lane = operation.is_message() ? DeviceQueue::kMessages : DeviceQueue::kCollectives;
    if (const std::lock_guard lock(mutex_); coalesced_ && operation.is_message()) {
      coalesced_->device_messages.add(queue, lane, std::move(batch));
      return nullptr;
    }
    DeviceBatches one;
    one.add(queue, lane, std::move(batch));
    Handle work =
        c10::make_intrusive<DeviceWork>(rank_, operation.type, group_, queue, lane, std::move(one));
    Handle earlier;  // dropped outside the lock
    const std::lock_guard lock(mutex_);
    if (coalesced_) earlier = std::exchange(coalesced_->device_collective, work);
    return work;
  }

  /// PyTorch takes no handle to mean "done", except where it registers handles for a graph.
  Handle finished(const Operation& operation) const {
    if (!c10d::allow_inflight_collective_as_graph_input()) return nullptr;
    return c10::make_intrusive<Work>(rank_, operation.type, group_, Transfers());
  }

  std::optional<Coalesced> swap_coalesced(std::optional<Coalesced> next) {
    const std::lock_guard lock(mutex_);
    return std::exchange(coalesced_, std::move(next));
  }

  const std::shared_ptr<Group> group_;
  const int rank_;
  const int size_;
  std::mutex mutex_;
  std::optional<Coalesced> coalesced_;
};

}  // namespace tutti::python
