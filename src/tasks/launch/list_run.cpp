#include "tasks/launch/list_run.hpp"

#include "tasks/graph_launch.hpp"

namespace tutti::launch {
namespace {

// The workers of one role.
class Team {
 public:
  Team(const Role& played, const ArgsBlock::Sources& sources, Monitor& monitor)
      : role(played), block(played.format, sources), monitor_(monitor) {}

  void barrier() {
    auto lock = monitor_.lock();
    const uint64_t round = round_;
    if (++arrived_ == role.workers) {
      arrived_ = 0;
      ++round_;
      return monitor_.changed(lock);
    }
    monitor_.wait(
        lock, [&] { return round_ != round || returned_ != 0; },
        [&] { return fmt::format("the other workers of {} at a barrier", role.label); });
    if (round_ != round) return;
    --arrived_;
    fail_argument("another worker has returned without coming to this barrier.");
  }

  /// A worker's function has succeeded. Says whether it was the last.
  bool leave() {
    const auto lock = monitor_.lock();
    monitor_.changed(lock);
    return ++returned_ == role.workers;
  }

  const Role& role;
  const ArgsBlock block;

 private:
  Monitor& monitor_;
  uint64_t round_ = 0;
  uint32_t arrived_ = 0;
  uint32_t returned_ = 0;
};

struct Worker : tutti_worker {
  Team* team;
};

class ListRun final : public Ensemble {
 public:
  ListRun(const LoadedList& list, const Turns& sequence_slots)
      : list_(list), monitor_(list.op.timeout) {
    for (const QueuePlan& plan : list.queues) {
      queues_.emplace_back(plan, monitor_, sequence_slots(*plan.group.communicator));
    }
    for (const Role& role : list.roles) {
      const auto queue = [&](size_t group) {
        return queues_[role.queues.at(group)].end(role.kind == Role::Kind::server);
      };
      teams_[role.task].emplace_back(
          role, ArgsBlock::Sources{list.op.operands, current_binding_of, queue}, monitor_);
    }
  }

  // Every worker gets a thread, since any may wait for any other. The caller is the first.
  void run(size_t task) override {
    monitor_.check(monitor_.lock());
    std::vector<Worker> workers;
    for (Team& team : teams_.at(task)) {
      for (uint32_t i = 0; i < team.role.workers; ++i) {
        workers.push_back({{i, team.role.workers, team.block.bytes()}, &team});
      }
    }
    std::mutex mutex;
    std::condition_variable ended;
    size_t helping = 0;
    std::unique_lock lock(mutex);
    try {
      for (const Worker& worker : std::span(workers).subspan(1)) {
        list_.thread_pool.run([&, scope = StreamScope::current()] {
          const StreamScope helper(nullptr, scope);
          work(worker);
          const std::lock_guard held(mutex);
          if (--helping == 0) ended.notify_one();
        });
        ++helping;
      }
    } catch (...) {
      monitor_.fail(current_error());
    }
    lock.unlock();
    work(workers.front());
    lock.lock();
    wait_for_thread(lock, ended, INFINITY, [&] { return helping == 0; });
    monitor_.check(monitor_.lock());
  }

  void skip(size_t task, const Error& cause) override {
    const Error first = monitor_.fail(cause);
    for (const Team& team : teams_.at(task)) give_up(team.role, first);
  }

 private:
  void work(const Worker& worker) {
    const Role& role = worker.team->role;
    try {
      monitor_.check(monitor_.lock());
      play(role, worker);
      if (worker.team->leave()) conclude(role);
    } catch (...) {
      const std::string who =
          role.workers == 1 ? role.label : fmt::format("{}, worker {}", role.label, worker.index);
      give_up(role, monitor_.fail(current_error().within(who)));
    }
  }

  void play(const Role& role, const Worker& worker) {
    const ArgsBlock& block = worker.team->block;
    if (role.function != nullptr) return list_.op.invoke(role.function, block.data(), &worker);
    const auto [group, queue] = *std::next(role.queues.begin(), worker.index);
    if (role.kind == Role::Kind::server) {
      CallQueue& served = queues_[queue];
      return served.serve([&](const tutti_call& call) { served.run(call); });
    }
    Communicator& communicator = *list_.op.groups[group].communicator;
    std::vector<Call> batch;
    batch.push_back(communicator.checker().check(kernel_call(role, block)));
    communicator.run(std::move(batch));
  }

  void conclude(const Role& role) {
    std::vector<std::pair<Communicator*, std::shared_ptr<Request>>> ends;
    for (const auto& [group, queue] : role.queues) {
      if (role.kind == Role::Kind::kernel) queues_[queue].leave();
      if (role.kind == Role::Kind::server) {
        ends.emplace_back(&queues_[queue].communicator(), queues_[queue].close());
      }
    }
    for (const auto& [communicator, end] : ends) communicator->wait(*end);
  }

  // Releases the peers that would wait for this role.
  void give_up(const Role& role, const Error& cause) {
    for (const auto& [group, queue] : role.queues) {
      if (role.kind == Role::Kind::server) queues_[queue].give_up(cause);
      if (role.kind == Role::Kind::program) {
        skip_calls(*list_.op.groups[group].communicator, {TUTTI_KERNEL}, cause, {});
      }
    }
  }

  const LoadedList& list_;
  Monitor monitor_;
  std::deque<CallQueue> queues_;
  std::map<size_t, std::deque<Team>> teams_;  // by task
};

}  // namespace

std::unique_ptr<Ensemble> begin_run(const LoadedList& list, const Ensemble::Turns& sequence_slots) {
  return std::make_unique<ListRun>(list, sequence_slots);
}

void barrier(const tutti_worker& worker) { static_cast<const Worker&>(worker).team->barrier(); }

tutti_call kernel_call(const Role& role, const ArgsBlock& block) {
  return {.struct_size = sizeof(tutti_call),
          .kind = TUTTI_KERNEL,
          .count = (block.bytes() + sizeof(uint64_t) - 1) / sizeof(uint64_t),
          .program = &role.program,
          .arguments = block.data()};
}

}  // namespace tutti::launch
