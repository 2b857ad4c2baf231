#include "tasks/graph_launch.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "tasks/graph_executor.hpp"

namespace tutti {
namespace {

// The bindings in force, innermost first, and where the graph's records start in the launch's.
struct Scope {
  std::span<const tutti_binding> bindings;
  const Scope* outer;
  size_t first_record;
  Ensemble* ensemble = nullptr;
  bool binds = !bindings.empty() || (outer != nullptr && outer->binds);

  void* locate(const void* address, size_t bytes) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      for (const tutti_binding& binding : scope->bindings) {
        const size_t offset =
            reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(binding.from);
        if (offset >= binding.bytes) {
          if (-offset >= bytes) continue;
          fail_argument("a buffer of {} bytes starts {} bytes before a binding. Bind all of it.",
                        +bytes, -offset);
        }
        if (bytes > binding.bytes - offset) {
          fail_argument(
              "a buffer of {} bytes starts {} bytes into a binding of only {}. Bind all "
              "of it.",
              +bytes, +offset, binding.bytes);
        }
        address = static_cast<std::byte*>(binding.to) + offset;
        break;
      }
    }
    return const_cast<void*>(address);
  }
};

Call repeat(const Call& even) {
  Call call(even.kind);
  call.dtype = even.dtype;
  call.op = even.op;
  call.peer = even.peer;
  call.needs_staging = even.needs_staging;
  call.count = even.count;
  call.scale = even.scale;
  call.launch = even.launch;
  return call;
}

// Says whether the call's checks still hold: its buffers have moved together, or are apart.
bool move_buffers(Engine::Launch& launch, const Scope& scope) {
  auto& input = launch.input;
  auto& output = launch.output;
  const auto gap = [&] {
    return reinterpret_cast<uintptr_t>(output.data()) - reinterpret_cast<uintptr_t>(input.data());
  };
  const uintptr_t before = gap();
  input = {static_cast<std::byte*>(scope.locate(input.data(), input.size())), input.size()};
  output = {static_cast<std::byte*>(scope.locate(output.data(), output.size())), output.size()};
  return gap() == before || (gap() >= input.size() && -gap() >= output.size());
}

// An argument may as well be a peer's address or a plain number, so it cannot be moved.
void check_unbound(std::span<const uint64_t> arguments, const Scope& scope) {
  for (size_t index = 0; index < arguments.size(); ++index) {
    const auto* address = reinterpret_cast<const void*>(arguments[index]);
    if (scope.locate(address, 0) == address) continue;
    fail_argument(
        "argument {} of a kernel points into a binding, but a kernel's arguments cannot move. Make "
        "a graph for each set of addresses.",
        index);
  }
}

thread_local const Scope* current_scope = nullptr;

template <class Callback>
auto call_back(const Scope& scope, const Callback& callback) {
  struct Restore {
    const Scope* before;
    ~Restore() { current_scope = before; }
  } const restore{std::exchange(current_scope, &scope)};
  return callback();
}

class GraphLaunch final : public Task {
 public:
  GraphLaunch(std::shared_ptr<const GraphSchedule> schedule, std::vector<tutti_binding> bindings)
      : schedule_(std::move(schedule)), bindings_(std::move(bindings)) {}

  void queued() override {
    for (const Use& use : schedule_->uses) {
      timeout_ = std::min(timeout_.value_or(INFINITY), use.communicator->timeout());
      if (use.most_collectives == 0) continue;
      SequenceSlot sequence_slot = use.communicator->take_sequence_slot();
      sequence_slot.ends = false;
      sequence_slots_.emplace_back(use.communicator.get(), sequence_slot);
    }
    for (const auto& event : schedule_->records) marks_.push_back(event->queue_record());
  }

  void run(const std::string& /*waiter*/) override {
    traverse();
    if (const Error* cause = failure()) throw Error(*cause);
  }

  void skip(const Error& cause) override {
    note(cause);
    traverse();
  }

  double timeout() const override { return timeout_.value_or(0); }
  double longest_wait() const override {
    double seconds = 0;
    for (const auto& mark : marks_) seconds = std::max(seconds, mark->longest_wait.seconds());
    return seconds;
  }

 private:
  void traverse() {
    run_schedule(*schedule_, {bindings_, nullptr, 0});
    for (const auto& [communicator, sequence_slot] : sequence_slots_)
      communicator->pass(sequence_slot);
  }

  const Error* failure() const {
    // Acquire, paired with note(): the error is whole.
    return failed_.load(std::memory_order_acquire) ? failure_.get() : nullptr;
  }

  void note(const Error& error) {
    const std::lock_guard lock(mutex_);
    if (failure_) return;
    failure_ = std::make_unique<Error>(error);
    failed_.store(true, std::memory_order_release);
  }

  const SequenceSlot* sequence_slot_on(const Communicator& communicator) const {
    for (const auto& [owner, sequence_slot] : sequence_slots_) {
      if (owner == &communicator) return &sequence_slot;
    }
    return nullptr;
  }
  std::optional<SequenceSlot> copy_of_sequence_slot_on(const Communicator& communicator) const {
    const SequenceSlot* sequence_slot = sequence_slot_on(communicator);
    return sequence_slot != nullptr ? std::optional(*sequence_slot) : std::nullopt;
  }

  void run_schedule(const GraphSchedule& schedule, const Scope& scope) {
    if (schedule.is_chain || failure() != nullptr) {
      for (const tutti_node node : schedule.order) visit(schedule, node, scope);
      return;
    }
    std::make_shared<GraphExecutor>(
        schedule, schedule_->thread_pool,
        [&, outer = StreamScope::current()](tutti_node node) {
          const StreamScope helping(nullptr, outer);
          visit(schedule, node, scope);
        },
        [this] { note(current_error()); })
        ->run();
  }

  void visit(const GraphSchedule& schedule, tutti_node node, const Scope& scope) {
    const GraphSchedule::Step& step = schedule.steps[node];
    const Work& work = schedule.definition.nodes[node];
    try {
      if (failure() == nullptr) {
        if (const auto* calls = std::get_if<StoredCalls>(&work))
          return run_node(*calls, step, scope);
        return std::visit([&](const auto& what) { run_node(what, step, scope); }, work);
      }
    } catch (...) {
      note(current_error().within(fmt::format("graph \"{}\", node {} ({})",
                                              schedule.definition.name, node, describe(work))));
    }
    // A call that failed between the ranks has ended its communicator, and telling it does no harm.
    skip_node(work, step, scope, *failure());
  }

  void run_node(const StoredCalls& calls, const GraphSchedule::Step& /*step*/,
                const Scope& scope) const {
    Communicator& communicator = *calls.communicator();
    if (const Call* checked = calls.single()) {
      Call call = repeat(*checked);
      communicator.checker().find_registered(call);
      // A program that has been registered since may have its first launch to pass.
      if (call.program == checked->program && (!scope.binds || move_buffers(call.launch, scope))) {
        return communicator.run(call, sequence_slot_on(communicator));
      }
    }
    check_and_run(calls, scope);
  }

  [[gnu::noinline]] void check_and_run(const StoredCalls& calls, const Scope& scope) const {
    Communicator& communicator = *calls.communicator();
    const auto bind = [&](const StoredCalls::Entry& entry) {
      tutti_call call = entry.call;
      call.in = scope.locate(call.in, entry.in_bytes);
      call.out = scope.locate(call.out, entry.out_bytes);
      if (call.kind == TUTTI_RECV && call.envelope != nullptr) {
        call.envelope =
            static_cast<tutti_envelope*>(scope.locate(call.envelope, sizeof *call.envelope));
      }
      if (call.kind == TUTTI_KERNEL) check_unbound({call.arguments, call.count}, scope);
      return communicator.checker().check(call);
    };
    const auto& entries = calls.entries();
    std::vector<Call> batch;
    batch.reserve(entries.size());
    for (const auto& entry : entries) batch.push_back(bind(entry));
    communicator.run(std::move(batch), copy_of_sequence_slot_on(communicator));
  }

  void run_node(const Composite& composite, const GraphSchedule::Step& /*step*/,
                const Scope& scope) const {
    call_back(scope, [&] {
      composite.run(*sequence_slot_on(*composite.communicator),
                    std::bind_front(&Scope::locate, &scope));
    });
  }

  static void run_node(const Copy& copy, const GraphSchedule::Step& /*step*/, const Scope& scope) {
    if (copy.bytes == 0) return;
    std::memmove(scope.locate(copy.to, copy.bytes), scope.locate(copy.from, copy.bytes),
                 copy.bytes);
  }

  static void run_node(const HostFunction& function, const GraphSchedule::Step& /*step*/,
                       const Scope& scope) {
    call_back(scope, function);
  }

  void run_node(const Record& /*record*/, const GraphSchedule::Step& step, const Scope& scope) {
    reach_records(scope.first_record + step.first_record, 1, nullptr);
  }

  static void run_node(const Wait& /*wait*/, const GraphSchedule::Step& /*step*/,
                       const Scope& /*scope*/) {}

  static void run_node(const Member& member, const GraphSchedule::Step& /*step*/,
                       const Scope& scope) {
    scope.ensemble->run(member.index);
  }

  void run_node(const Subgraph& graph, const GraphSchedule::Step& step, const Scope& scope) {
    const size_t first = scope.first_record + step.first_record;
    const bool choice = !graph.condition || call_back(scope, graph.condition);
    const GraphSchedule& branch = choice ? *graph.if_true : *graph.if_false;
    if (graph.condition) announce(branch, step);
    std::unique_ptr<Ensemble> ensemble;
    if (graph.begin) {
      const auto sequence_slots = [this](const Communicator& on) { return *sequence_slot_on(on); };
      ensemble = call_back(scope, [&] { return graph.begin(sequence_slots); });
    }
    run_schedule(branch, {graph.bindings, &scope,
                          first + (choice ? 0 : graph.if_true->records.size()), ensemble.get()});
    // The records of the branch not taken count as reached now, so that nobody waits for ever.
    reach_records(first, records_in(graph), failure());
  }

  // Ranks whose branches make different calls find out by themselves. But one whose branch merely
  // makes fewer would let its next call stand in for the missing one, or block in another
  // communicator. So all first compare how many they will make, on all communicators at once.
  void announce(const GraphSchedule& branch, const GraphSchedule::Step& step) const {
    std::vector<std::pair<Communicator*, std::shared_ptr<Request>>> checks;
    for (const Use& use : step.uses) {
      if (use.fewest_collectives == use.most_collectives) continue;
      const auto found = std::ranges::find(branch.uses, use.communicator, &Use::communicator);
      const Use taken = found != branch.uses.end() ? *found : Use{};
      const Digest calls = Digest("branch").add(taken.fewest_collectives, taken.most_collectives);
      Communicator& communicator = *use.communicator;
      checks.emplace_back(&communicator,
                          communicator.check_consistency(
                              calls,
                              "took a branch of a conditional with another number of collectives. "
                              "Make the condition the same on every rank.",
                              *sequence_slot_on(communicator)));
    }
    for (const auto& [communicator, check] : checks) communicator->wait(*check);
  }

  void skip_node(const Work& work, const GraphSchedule::Step& step, const Scope& scope,
                 const Error& cause) {
    const size_t first = scope.first_record + step.first_record;
    if (const auto* calls = std::get_if<StoredCalls>(&work)) {
      Communicator& communicator = *calls->communicator();
      skip_calls(communicator, calls->kinds(), cause, copy_of_sequence_slot_on(communicator));
    } else if (const auto* composite = std::get_if<Composite>(&work)) {
      Communicator& communicator = *composite->communicator;
      skip_calls(communicator, {TUTTI_BARRIER}, cause, copy_of_sequence_slot_on(communicator));
    } else if (const auto* member = std::get_if<Member>(&work)) {
      scope.ensemble->skip(member->index, cause);
    } else if (std::holds_alternative<Record>(work)) {
      reach_records(first, 1, &cause);
    } else if (const auto* graph = std::get_if<Subgraph>(&work)) {
      reach_records(first, records_in(*graph), &cause);
      for (const Use& use : step.uses) {
        std::vector<tutti_call_kind> kinds;
        if (use.most_collectives != 0) kinds.push_back(TUTTI_BARRIER);
        if (use.messages) kinds.push_back(TUTTI_SEND);
        skip_calls(*use.communicator, kinds, cause, copy_of_sequence_slot_on(*use.communicator));
      }
    }
  }

  static size_t records_in(const Subgraph& graph) {
    return graph.if_true->records.size() + (graph.if_false ? graph.if_false->records.size() : 0);
  }

  void reach_records(size_t first, size_t count, const Error* cause) {
    for (size_t i = first; i < first + count; ++i) schedule_->records[i]->reach(*marks_[i], cause);
  }

  std::shared_ptr<const GraphSchedule> schedule_;
  std::vector<tutti_binding> bindings_;
  std::vector<std::pair<Communicator*, SequenceSlot>> sequence_slots_;
  std::vector<Event::MarkPtr> marks_;
  std::optional<double> timeout_;  // the shortest of its communicators'
  std::mutex mutex_;
  std::atomic<bool> failed_{false};  // its release and acquire hand over failure_
  std::unique_ptr<Error> failure_;
};

}  // namespace

std::unique_ptr<Task> make_graph_launch(std::shared_ptr<const GraphSchedule> schedule,
                                        std::vector<tutti_binding> bindings) {
  return std::make_unique<GraphLaunch>(std::move(schedule), std::move(bindings));
}

void* current_binding_of(const void* address, size_t bytes) {
  return current_scope != nullptr ? current_scope->locate(address, bytes)
                                  : const_cast<void*>(address);
}

}  // namespace tutti
