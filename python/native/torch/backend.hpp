// PyTorch's interface to a collective library.
#pragma once

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <tutti/recovery.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "buffer_pool.hpp"
#include "issuer.hpp"
#include "reconfiguration.hpp"
#include "sparse.hpp"
#include "window.hpp"

namespace tutti::python {

/// Where PyTorch has two names for a method, this overrides the older, which every version calls.
class Backend final : public c10d::Backend {
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;
  using Type = c10d::OpType;
  friend class FusedCall;
  friend class Quantised;
  friend class Routing;

 public:
  static constexpr const char* kName = "tutti";

  /// With a null `comm`, it refuses calls until it has been reconfigured.
  Backend(SharedComm comm, int rank, int size, double timeout, Habits habits)
      : c10d::Backend(rank, size), habits_(habits) {
    connect(std::move(comm), timeout);
  }

  ~Backend() override {
    if (issuer_->group()->inherited()) {
      keep_for_ever(issuer_);
      return;
    }
    // Callbacks, and ranks that are threads, need the GIL to finish.
    const bool holds_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    PyThreadState* const state = holds_gil ? PyEval_SaveThread() : nullptr;
    try {
      group()->close();
    } catch (const std::exception&) {
      group()->abort("it was interrupted while closing the group");
    }
    if (holds_gil) PyEval_RestoreThread(state);
  }

  // Collectives

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    if (tensors.size() == 1 && tensors[0].is_sparse()) return allreduce_sparse(tensors, opts);
    return issue(kAllReduce.advancing(averages(opts.reduceOp)), tensors, opts,
                 [&](Planner plan) { plan.all_reduce(tensors, opts.reduceOp); });
  }

  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& opts) override {
    return issue(kAllReduce.advancing(), tensors, opts, [&](Planner plan) {
      for (const at::Tensor& tensor : tensors) plan.all_reduce(tensor, opts.reduceOp);
    });
  }

  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return issue(kAllReduce.advancing(), tensors, opts,
                 [&](Planner plan) { plan_sparse(plan.batch, only(tensors), opts.reduceOp); });
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override {
    return issue(kReduce.advancing(averages(opts.reduceOp)), tensors, opts,
                 [&](Planner plan) { plan.reduce(only(tensors), opts.reduceOp, opts.rootRank); });
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override {
    return issue(kBroadcast, tensors, opts,
                 [&](Planner plan) { plan.broadcast(tensors, opts.rootRank, opts.rootTensor); });
  }

  Handle allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& opts) override {
    return issue(kAllGather, inputs, opts,
                 [&](Planner plan) { plan.all_gather(only(outputs), only(inputs)); });
  }

  Handle _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& opts) override {
    return issue(kAllGather, input, opts, [&](Planner plan) { plan.all_gather(output, input); });
  }

  /// outputs[r][i] gets rank r's inputs[i].
  Handle allgather_coalesced(Lists& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& opts) override {
    return issue(kAllGather, inputs, opts, [&](Planner plan) {
      for (const Tensors& row : outputs) check_paired(row, inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        Tensors column;
        for (const Tensors& row : outputs) column.push_back(row[i]);
        plan.all_gather(column, inputs[i]);
      }
    });
  }

  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& opts) override {
    return issue(kAllGather, inputs, opts, [&](Planner plan) {
      check_paired(outputs, inputs);
      for (size_t i = 0; i < inputs.size(); ++i) plan.all_gather(outputs[i], inputs[i]);
    });
  }

  Handle reduce_scatter(Tensors& outputs, Lists& inputs,
                        const c10d::ReduceScatterOptions& opts) override {
    return issue(kReduceScatter, first_of(inputs), opts, [&](Planner plan) {
      plan.reduce_scatter(only(outputs), only(inputs), opts.reduceOp);
    });
  }

  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& opts) override {
    return issue(kReduceScatter, input, opts,
                 [&](Planner plan) { plan.reduce_scatter(output, input, opts.reduceOp); });
  }

  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& opts) override {
    return issue(kReduceScatter, inputs, opts, [&](Planner plan) {
      check_paired(outputs, inputs);
      for (size_t i = 0; i < inputs.size(); ++i) {
        plan.reduce_scatter(outputs[i], inputs[i], opts.reduceOp);
      }
    });
  }

  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& opts) override {
    return issue(kAllToAll.advancing(), inputs, opts,
                 [&](Planner plan) { plan.all_to_all(outputs, inputs); });
  }

  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows,
                       const c10d::AllToAllOptions& opts) override {
    return issue(kAllToAll, input, opts,
                 [&](Planner plan) { plan.all_to_all(output, input, output_rows, input_rows); });
  }

  Handle gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& opts) override {
    return issue(kGather, inputs, opts,
                 [&](Planner plan) { plan.gather(outputs, only(inputs), opts.rootRank); });
  }

  // NOLINTNEXTLINE(modernize-use-override): older versions of PyTorch lack it
  Handle gather_into_tensor(at::Tensor& output, at::Tensor& input,
                            const c10d::GatherOptions& opts) {
    return issue(kGather, input, opts,
                 [&](Planner plan) { plan.gather(output, input, opts.rootRank); });
  }

  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& opts) override {
    return issue(kScatter, first_of(inputs), opts,
                 [&](Planner plan) { plan.scatter(only(outputs), inputs, opts.rootRank); });
  }

  /// As with NCCL, the host first waits for the group's collectives on the device.
  Handle barrier(const c10d::BarrierOptions& opts) override {
    if (const DeviceQueue* const queue = group()->device_queue()) {
      queue->finish_within(INFINITY, {DeviceQueue::kSynchronous, DeviceQueue::kCollectives});
    }
    return issue(kBarrier, {}, opts, [](Planner plan) { plan.batch.add_barrier(); });
  }

  /// Any barrier that times out names all the ranks that are missing.
  void monitoredBarrier(const c10d::BarrierOptions& opts, bool /*wait_all_ranks*/) override {
    c10d::BarrierOptions blocking = opts;
    blocking.asyncOp = false;
    barrier(blocking);
  }

  // Messages

  Handle send(Tensors& tensors, int peer, int tag) override {
    return message(kSend, tensors, peer, tag);
  }
  Handle recv(Tensors& tensors, int peer, int tag) override {
    return message(kRecv, tensors, peer, tag);
  }
  Handle recvAnysource(Tensors& tensors, int tag) override {
    return message(kRecvAny, tensors, std::nullopt, tag);
  }

  /// Only device messages need it. Without it, batch_isend_irecv() gives one handle a message, as
  /// with Gloo. PyTorch does not say for which device it asks.
  bool supportsCoalescing() const override {
    if (!uses_streams()) return false;
    if (group()->device_queue() != nullptr) return true;
    const pybind11::gil_scoped_acquire gil;
    return pybind11::module_::import("torch.cuda").attr("is_initialized")().cast<bool>();
  }
  void startCoalescing() override { issuer()->start_coalescing(); }
  Handle endCoalescing() override { return issuer()->end_coalescing(); }

  // The group

  const std::string getBackendName() const override { return kName; }
  uint64_t getSequenceNumberForGroup() override { return group()->collectives_issued(); }
  void setSequenceNumberForGroup() override {}

  void setTimeout(std::chrono::milliseconds timeout) override {
    group()->set_timeout(seconds_of(timeout).value_or(INFINITY));
  }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    const double seconds = std::isinf(group()->timeout()) ? 0 : group()->timeout();
    return c10::make_intrusive<Options>(getBackendName(),
                                        std::chrono::milliseconds(std::llround(seconds * 1e3)));
  }

  c10d::ErrorType getError() override {
    const SharedComm comm = group()->comm_if_open();
    const tutti_status status = comm ? tutti_comm_status(comm.get()) : TUTTI_OK;
    if (status == TUTTI_OK) return c10d::ErrorType::SUCCESS;
    return status == TUTTI_ERROR_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  void abort() override { group()->abort("the process group was aborted"); }

  void shutdown() override {
    if (!group()->inherited()) group()->close();
    pool_.reset();
  }

  bool supportsSplitting() const override { return true; }

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& opts) override {
    if (std::ranges::find(ranks, rank_) == ranks.end()) return nullptr;
    tutti_comm* comm = nullptr;
    // The members wait for each other as long as the new group's timeout says.
    const Group::OwnTimeout own_timeout(
        *group(),
        opts ? std::optional(seconds_of(opts->timeout).value_or(INFINITY)) : std::nullopt);
    raise_on_failure(tutti_comm_subgroup(group()->comm().get(), ranks.data(),
                                         static_cast<int>(ranks.size()), &comm));
    return adopt_child(comm, opts);
  }

  /// It owes this group nothing but its habits.
  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& opts, const int& rank,
                                          const int& size) override {
    const pybind11::gil_scoped_acquire gil;
    return pybind11::module_::import("tutti._backend")
        .attr("create")(store, rank, size, opts->timeout,
                        pybind11::arg("like_gloo") = habits_.like_gloo)
        .cast<c10::intrusive_ptr<Backend>>();
  }

  void eagerConnectSingleDevice(at::Device device) override {
    if (device.is_cpu() || !uses_streams()) return;
    group()->attach(device);
    eager_device_ = device;
  }

  // Recovery

  bool supportsShrinking() const override { return true; }

  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& opts) override {
    constexpr int kShrinkAbort = 1;            // torch.distributed.SHRINK_ABORT
    constexpr int kShrinkWithoutMajority = 2;  // tutti.SHRINK_WITHOUT_MAJORITY
    const auto child = survivors({excluded.begin(), excluded.end()}, (flags & kShrinkAbort) != 0,
                                 (flags & kShrinkWithoutMajority) != 0, 0);
    if (opts) child->setTimeout(opts->timeout);
    const pybind11::gil_scoped_acquire gil;
    pybind11::module_::import("tutti._recovery")
        .attr("prepare_shrunk_group")(this, child->former_ranks_);
    return child;
  }

  /// A `timeout` of 0 is the group's.
  c10::intrusive_ptr<Backend> survivors(const std::vector<int>& excluded, bool abort,
                                        bool without_majority, double timeout) const {
    const tutti_shrink_options options{
        sizeof options, excluded.data(), static_cast<int>(excluded.size()),
        (abort ? TUTTI_SHRINK_ABORT : 0) | (without_majority ? TUTTI_SHRINK_WITHOUT_MAJORITY : 0),
        timeout};
    tutti_comm* comm = nullptr;
    raise_on_failure(tutti_comm_shrink(group()->comm().get(), &options, &comm));
    TORCH_CHECK_VALUE(comm != nullptr, "rank ", rank_, " has excluded itself.");
    auto child = adopt_child(comm, nullptr);
    for (int rank = 0; rank < child->size_; ++rank) {
      child->former_ranks_.push_back(tutti_comm_parent_rank(comm, rank));
    }
    return child;
  }

  /// If a shrink made this group, the numbers that its ranks had before.
  const std::vector<int>& former_ranks() const { return former_ranks_; }

  std::optional<int> culprit() const {
    const bool failed = tutti_comm_status(group()->comm().get()) != TUTTI_OK;
    if (!failed || tutti_last_error_rank() < 0) return std::nullopt;
    return tutti_last_error_rank();
  }

  // Reconfiguration

  void allow(Reconfiguration reconfiguration) { reconfiguration_ = std::move(reconfiguration); }

#ifdef C10D_BACKEND_HAS_WINDOW
  bool supportsWindow() const override { return true; }

  c10::intrusive_ptr<c10d::Window> new_window(const std::optional<at::Tensor>& tensor) override {
    auto window = c10::make_intrusive<Window>(group(), rank_);
    if (tensor) window->tensor_register(*tensor, true);
    return window;
  }
#endif

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return reconfiguration_.is_allowed(); }
  std::string get_reconfigure_handle() const override { return reconfiguration_.handle(); }

  Handle reconfigure(const c10d::ReconfigureOptions& opts) override {
    const std::vector<std::string> members = reconfiguration_.accept(opts.uuid, opts.handles);
    const double timeout = group()->timeout();
    group()->cancel_and_close();
    connect(nullptr, timeout);
    former_ranks_.clear();
    const SharedComm comm = reconfiguration_.meet(
        opts.uuid, members, opts.timeout ? seconds_of(*opts.timeout).value_or(INFINITY) : timeout);
    rank_ = tutti_comm_rank(comm.get());
    size_ = tutti_comm_size(comm.get());
    connect(comm, timeout);
    group()->set_timeout(timeout);
    return c10::make_intrusive<Work>(rank_, Type::UNKNOWN, group(), Transfers());
  }
#endif

  // Observers. Older versions of PyTorch lack some of these.

  void enableCollectivesTiming() override { observers_->enable_timing(); }
  // NOLINTBEGIN(modernize-use-override)
  bool collectivesTimingEnabled() const { return observers_->is_timing(); }
  bool supportsAbortHooks() const { return true; }
  void registerAbortHook(int64_t id, Observers::Hook hook) {
    observers_->add_abort_hook(id, std::move(hook));
  }
  void unregisterAbortHook(int64_t id) { observers_->remove_abort_hook(id); }
  // NOLINTEND(modernize-use-override)

  // DDP asks for its buckets here, which are then reduced without copies.

  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }
  at::Tensor allocateTensor(long size, at::TensorOptions options) override {
    return shared_tensor(size, options);
  }

 private:
  static constexpr Operation kAllReduce{"tutti:all_reduce", Type::ALLREDUCE, TUTTI_ALL_REDUCE};
  static constexpr Operation kReduce{"tutti:reduce", Type::REDUCE, TUTTI_REDUCE};
  static constexpr Operation kBroadcast{"tutti:broadcast", Type::BROADCAST, TUTTI_BROADCAST};
  static constexpr Operation kAllGather{"tutti:all_gather", Type::ALLGATHER, TUTTI_ALL_GATHER,
                                        true};
  static constexpr Operation kReduceScatter{"tutti:reduce_scatter", Type::REDUCE_SCATTER,
                                            TUTTI_REDUCE_SCATTER, true};
  static constexpr Operation kAllToAll{"tutti:all_to_all", Type::ALLTOALL, TUTTI_ALL_TO_ALL};
  static constexpr Operation kGather{"tutti:gather", Type::GATHER, TUTTI_GATHER, true};
  static constexpr Operation kScatter{"tutti:scatter", Type::SCATTER, TUTTI_SCATTER};
  static constexpr Operation kBarrier{"tutti:barrier", Type::BARRIER, TUTTI_BARRIER};
  static constexpr Operation kSend{"tutti:send", Type::SEND, TUTTI_SEND};
  static constexpr Operation kRecv{"tutti:recv", Type::RECV, TUTTI_RECV};
  static constexpr Operation kRecvAny{"tutti:recvAnySource", Type::RECVANYSOURCE, TUTTI_RECV};

  /// In a forked child, a group's mutexes may be held by threads that the child does not have.
  static void keep_for_ever(const std::shared_ptr<Issuer>& issuer) {
    static auto& kept = *new std::vector<std::shared_ptr<Issuer>>;
    kept.push_back(issuer);
  }

  std::shared_ptr<Issuer> issuer() const {
    const std::lock_guard lock(mutex_);
    return issuer_;
  }
  std::shared_ptr<Group> group() const { return issuer()->group(); }

  Handle issue(const Operation& operation, at::TensorList inputs, Manner manner,
               c10::function_ref<void(Planner)> plan) {
    return issuer()->issue(operation, inputs, manner, plan);
  }

  void connect(SharedComm comm, double timeout) {
    auto next = std::make_shared<Issuer>(Group::adopt(std::move(comm), timeout, observers_), rank_,
                                         size_, habits_);
    const std::lock_guard lock(mutex_);
    issuer_.swap(next);
  }

  bool uses_streams() const { return kCanUseStreams && !habits_.like_gloo; }

  static bool averages(const c10d::ReduceOp& op) { return op.op_ == c10d::ReduceOp::AVG; }

  static at::TensorList first_of(const Lists& lists) {
    return lists.empty() ? at::TensorList() : lists[0];
  }

  static void check_paired(const Tensors& outputs, const Tensors& inputs) {
    TORCH_CHECK_VALUE(outputs.size() == inputs.size(), "there are ", inputs.size(), " inputs, but ",
                      outputs.size(), " outputs.");
  }

  Handle message(const Operation& operation, Tensors& tensors, std::optional<int> peer, int tag) {
    return issue(operation, tensors, Manner(),
                 [&](Planner plan) { plan.message(operation.kind, only(tensors), peer, tag); });
  }

  c10::intrusive_ptr<Backend> adopt_child(tutti_comm* comm,
                                          const c10::intrusive_ptr<Options>& opts) const {
    auto child = c10::make_intrusive<Backend>(share(comm), tutti_comm_rank(comm),
                                              tutti_comm_size(comm), group()->timeout(), habits_);
    child->group()->set_timeout(group()->timeout());
    if (opts) child->setTimeout(opts->timeout);
    if (eager_device_) child->eagerConnectSingleDevice(*eager_device_);
    return child;
  }

  const Habits habits_;
  const std::shared_ptr<Observers> observers_ = std::make_shared<Observers>();
  std::shared_ptr<BufferPool> pool_ = BufferPool::of_this_process();
  Reconfiguration reconfiguration_;
  // A reconfiguration replaces the issuer, while another thread may abort.
  mutable std::mutex mutex_;
  std::shared_ptr<Issuer> issuer_;
  std::vector<int> former_ranks_;
  // Not bound_device_id_, which PyTorch also sets where another backend serves that device.
  std::optional<at::Device> eager_device_;
};

}  // namespace tutti::python
