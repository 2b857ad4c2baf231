// PyTorch's interface to a collective library.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "plans.hpp"
#include "sparse.hpp"
#include "work.hpp"

namespace tutti::python {

/// Where PyTorch has two names for a method, this overrides the older, which every version calls.
class Backend final : public c10d::Backend {
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;
  using Type = c10d::OpType;
  friend class FusedCall;
  friend class Quantised;

 public:
  Backend(tutti_comm* comm, double timeout)
      : c10d::Backend(tutti_comm_rank(comm), tutti_comm_size(comm)),
        group_(Group::adopt(comm, timeout)) {}

  ~Backend() override {
    if (group_->inherited()) {
      keep_for_ever(group_);
      return;
    }
    // Callbacks, and ranks that are threads, need the GIL to finish.
    const bool holds_gil = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    PyThreadState* const state = holds_gil ? PyEval_SaveThread() : nullptr;
    try {
      group_->close();
    } catch (const std::exception&) {
      group_->abort("it was interrupted while closing the group");
    }
    if (holds_gil) PyEval_RestoreThread(state);
  }

  // Collectives

  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    if (tensors.size() == 1 && tensors[0].is_sparse()) return allreduce_sparse(tensors, opts);
    return issue(kAllReduce, tensors, opts,
                 [&](Planner plan) { plan.all_reduce(only(tensors), opts.reduceOp); });
  }

  Handle allreduce_coalesced(Tensors& tensors,
                             const c10d::AllreduceCoalescedOptions& opts) override {
    return issue(kAllReduce, tensors, opts, [&](Planner plan) {
      for (const at::Tensor& tensor : tensors) plan.all_reduce(tensor, opts.reduceOp);
    });
  }

  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) override {
    return issue(
        kAllReduce, tensors, opts,
        [&](Planner plan) {
          check_sparse(only(tensors), opts.reduceOp);
          plan.batch.add_result(tensors[0]);
        },
        [&] { all_reduce_sparse(*group_, rank_, size_, tensors[0], opts.reduceOp); });
  }

  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& opts) override {
    return issue(kReduce, tensors, opts,
                 [&](Planner plan) { plan.reduce(only(tensors), opts.reduceOp, opts.rootRank); });
  }

  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) override {
    return issue(kBroadcast, tensors, opts,
                 [&](Planner plan) { plan.broadcast(only(tensors), opts.rootRank); });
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
    return issue(kAllToAll, inputs, opts, [&](Planner plan) { plan.all_to_all(outputs, inputs); });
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

  Handle barrier(const c10d::BarrierOptions& opts) override {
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

  // Messages never block each other, so coalescing only has to collect handles. The backend does
  // not advertise it, and batch_isend_irecv() therefore gives one handle a message, as with Gloo.

  void startCoalescing() override { swap_coalesced(Transfers()); }

  Handle endCoalescing() override {
    std::optional<Transfers> transfers = swap_coalesced(std::nullopt);
    return c10::make_intrusive<Work>(rank_, Type::COALESCED, group_,
                                     std::move(transfers).value_or(Transfers()));
  }

  // The group

  const std::string getBackendName() const override { return "tutti"; }
  uint64_t getSequenceNumberForGroup() override { return group_->collectives_issued(); }
  void setSequenceNumberForGroup() override {}

  void setTimeout(std::chrono::milliseconds timeout) override {
    group_->set_timeout(seconds_of(timeout).value_or(INFINITY));
  }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    const double seconds = std::isinf(group_->timeout()) ? 0 : group_->timeout();
    return c10::make_intrusive<Options>(getBackendName(),
                                        std::chrono::milliseconds(std::llround(seconds * 1e3)));
  }

  c10d::ErrorType getError() override {
    const SharedComm comm = group_->comm_if_open();
    const tutti_status status = comm ? tutti_comm_status(comm.get()) : TUTTI_OK;
    if (status == TUTTI_OK) return c10d::ErrorType::SUCCESS;
    return status == TUTTI_ERROR_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  void abort() override { group_->abort("the process group was aborted"); }

  void shutdown() override {
    if (!group_->inherited()) group_->close();
  }

  bool supportsSplitting() const override { return true; }

  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& opts) override {
    if (std::ranges::find(ranks, rank_) == ranks.end()) return nullptr;
    tutti_comm* comm = nullptr;
    raise_on_failure(tutti_comm_subgroup(group_->comm().get(), ranks.data(),
                                         static_cast<int>(ranks.size()), &comm));
    auto child = c10::make_intrusive<Backend>(comm, group_->timeout());
    if (opts) child->setTimeout(opts->timeout);
    return child;
  }

  // DDP and FSDP can ask for their buffers here, which are then reduced without copies.

  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }

  at::Tensor allocateTensor(long size, at::TensorOptions options) override {
    TORCH_CHECK_VALUE(options.device().is_cpu(), "Tutti allocates CPU tensors only.");
    const size_t bytes =
        at::detail::computeStorageNbytesContiguous({size}, options.dtype().itemsize());
    void* data = nullptr;
    raise_on_failure(tutti_alloc(std::max<size_t>(bytes, 1), &data));
    return at::from_blob(data, {size}, tutti_free, options);
  }

 private:
  struct Operation {
    const char* title;
    Type type;
    tutti_call_kind kind;

    constexpr bool is_message() const { return kind == TUTTI_SEND || kind == TUTTI_RECV; }
  };
  static constexpr Operation kAllReduce{"tutti:all_reduce", Type::ALLREDUCE, TUTTI_ALL_REDUCE};
  static constexpr Operation kReduce{"tutti:reduce", Type::REDUCE, TUTTI_REDUCE};
  static constexpr Operation kBroadcast{"tutti:broadcast", Type::BROADCAST, TUTTI_BROADCAST};
  static constexpr Operation kAllGather{"tutti:all_gather", Type::ALLGATHER, TUTTI_ALL_GATHER};
  static constexpr Operation kReduceScatter{"tutti:reduce_scatter", Type::REDUCE_SCATTER,
                                            TUTTI_REDUCE_SCATTER};
  static constexpr Operation kAllToAll{"tutti:all_to_all", Type::ALLTOALL, TUTTI_ALL_TO_ALL};
  static constexpr Operation kGather{"tutti:gather", Type::GATHER, TUTTI_GATHER};
  static constexpr Operation kScatter{"tutti:scatter", Type::SCATTER, TUTTI_SCATTER};
  static constexpr Operation kBarrier{"tutti:barrier", Type::BARRIER, TUTTI_BARRIER};
  static constexpr Operation kSend{"tutti:send", Type::SEND, TUTTI_SEND};
  static constexpr Operation kRecv{"tutti:recv", Type::RECV, TUTTI_RECV};
  static constexpr Operation kRecvAny{"tutti:recvAnySource", Type::RECVANYSOURCE, TUTTI_RECV};

  struct Manner {
    template <class Opts>
    Manner(const Opts& opts) : blocking(!opts.asyncOp), timeout(seconds_of(opts.timeout)) {}
    Manner() = default;

    bool blocking = false;
    std::optional<double> timeout;
  };

  /// In a forked child, a group's mutexes may be held by threads that the child does not have.
  static void keep_for_ever(const std::shared_ptr<Group>& group) {
    static auto& kept = *new std::vector<std::shared_ptr<Group>>;
    kept.push_back(group);
  }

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

  /// `first` runs once the plan has been accepted, and before its calls.
  Handle issue(const Operation& operation, at::TensorList inputs, Manner manner,
               c10::function_ref<void(Planner)> plan, c10::function_ref<void()> first = nullptr) {
    Span span(operation.title, inputs);
    Batch batch;
    try {
      plan(Planner{batch, static_cast<size_t>(rank_), static_cast<size_t>(size_)});
    } catch (const std::exception&) {
      refuse(group_->comm().get(), operation.kind);
      rethrow_within(c10::str("rank ", rank_, " of ", size_, ": ", operation.title, ": "));
    }
    if (first) first();

    Transfers transfers;
    if (manner.blocking) {
      group_->run(batch, manner.timeout);
      // PyTorch takes no handle to mean "done", except where it registers handles for a graph.
      if (!c10d::allow_inflight_collective_as_graph_input()) return nullptr;
    } else {
      transfers.push_back(group_->start(std::move(batch), std::move(span), operation.is_message()));
      const std::lock_guard lock(mutex_);
      if (coalesced_) coalesced_->push_back(transfers[0]);
    }
    return c10::make_intrusive<Work>(rank_, operation.type, group_, std::move(transfers),
                                     manner.timeout);
  }

  std::optional<Transfers> swap_coalesced(std::optional<Transfers> next) {
    const std::lock_guard lock(mutex_);
    return std::exchange(coalesced_, std::move(next));
  }

  std::shared_ptr<Group> group_;
  std::mutex mutex_;
  std::optional<Transfers> coalesced_;
};

}  // namespace tutti::python
