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

/// How a group differs from the usual. Its subgroups differ likewise.
struct Habits {
  bool like_gloo = false;
  /// PyTorch's flight recorder learns of a call's end only through its Work.
  bool is_recorded = false;
};

class Issuer {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;

  Issuer(std::shared_ptr<Group> group, int rank, int size, Habits habits)
      : group_(std::move(group)), rank_(rank), size_(size), habits_(habits) {}

  const std::shared_ptr<Group>& group() const { return group_; }

  Handle issue(const Operation& operation, at::TensorList inputs, Manner manner,
               c10::function_ref<void(Planner)> plan) {
    Span span(operation.title, inputs);
    Batch batch(habits_.like_gloo);
    try {
      plan(Planner{batch, static_cast<size_t>(rank_), static_cast<size_t>(size_)});
      if (batch.device()) group_->check_device(*batch.device());
    } catch (const std::exception&) {
      group_->refuse(operation.kind, inputs.empty() ? batch.on_device() : !inputs[0].is_cpu());
      rethrow_within(c10::str("rank ", rank_, " of ", size_, ": ", operation.title, ": "));
    }
    if (operation.advances_versions) std::ranges::for_each(batch.results(), advance_version);
    const Group::OwnTimeout own_timeout(*group_, manner.timeout);
    try {
      if (batch.on_device()) return on_device(operation, std::move(batch), manner.blocking);
      return manner.blocking ? run(operation, batch, manner.timeout)
                             : start(operation, std::move(batch), std::move(span), manner.timeout);
    } catch (const c10::DistBackendError&) {
      group_->run_abort_hooks_if_failed();
      throw;
    }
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

  Handle run(const Operation& operation, Batch& batch, std::optional<double> timeout) {
    Observers& observers = group_->observers();
    const bool is_timed = observers.is_timing();
    const auto issued = is_timed ? Observers::Clock::now() : Observers::Clock::time_point();
    group_->run(batch, timeout);
    if (!is_timed && !habits_.like_gloo && !habits_.is_recorded) return finished(operation);
    auto work = c10::make_intrusive<Work>(rank_, operation.type, group_, Transfers());
    work->note_end(batch.results(), group_->collectives_issued(),
                   is_timed ? observers.milliseconds_since(issued, true) : 0);
    return work;
  }

  Handle start(const Operation& operation, Batch batch, Span span, std::optional<double> timeout) {
    // The library gives a pending call at least the group's timeout, so a shorter one is the
    // wait's.
    const bool is_longer = timeout >= group_->timeout();
    const auto transfer = group_->start(std::move(batch), std::move(span), operation.is_message(),
                                        is_longer ? timeout : std::nullopt);
    if (const std::lock_guard lock(mutex_); coalesced_) coalesced_->transfers.push_back(transfer);
    auto work = c10::make_intrusive<Work>(rank_, operation.type, group_, Transfers{transfer},
                                          is_longer ? std::nullopt : timeout);
    // A future has a thread that sees the end at once, however late the caller looks.
    if (group_->observers().is_timing()) work->watch();
    return work;
  }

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
  const Habits habits_;
  std::mutex mutex_;
  std::optional<Coalesced> coalesced_;
};

}  // namespace tutti::python
