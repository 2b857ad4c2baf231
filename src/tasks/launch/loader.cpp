#include "tasks/launch/loader.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "tasks/graph_schedule.hpp"
#include "tasks/launch/args_format.hpp"
#include "tasks/launch/list_run.hpp"

namespace tutti::launch {
namespace {

constexpr size_t kNoQueue = SIZE_MAX;

bool names_built_in_server(const Description& task) {
  return !task.symbol ||
         (task.library == "libccl_kernel.so" && task.symbol == "RunAicpuKfcSrvLaunch") ||
         (task.library == "libmc2_server.so" && task.symbol == "Mc2ServerKernel");
}

void add_named_groups(const Description& part, const Operator& op, std::vector<size_t>& groups) {
  for (const std::string& name : part.groups) {
    const auto group = std::ranges::find(op.groups, name, &Group::name);
    if (group == op.groups.end()) fail_argument("the operator has no group {:?}.", name);
    groups.push_back(group - op.groups.begin());
  }
}

std::vector<size_t> all_groups(const Operator& op) {
  std::vector<size_t> groups(op.groups.size());
  for (size_t i = 0; i < groups.size(); ++i) groups[i] = i;
  return groups;
}

// The groups that N counts in {hi.hcomN*}: those that the task names, or else the operator's.
std::vector<size_t> numbered_groups(const Description& task, const Operator& op) {
  std::vector<size_t> groups;
  add_named_groups(task, op, groups);
  for (const Description& part : task.parts) add_named_groups(part, op, groups);
  return groups.empty() ? all_groups(op) : groups;
}

void read_format(Role& role, const Description& part, const Description& task, const Operator& op) {
  const bool inherits = task.format && part.kind == TUTTI_LAUNCH_COMPUTE;
  role.format = parse_format((inherits ? task.format : part.format).value_or(""));
  const std::vector<size_t> groups = numbered_groups(task, op);
  for (tutti_arg& item : role.format) {
    if (item.kind != TUTTI_ARG_QUEUE) continue;
    if (role.kind == Role::Kind::program) fail_argument("a TUTTI_KERNEL cannot take a queue.");
    if (static_cast<size_t>(item.index) >= groups.size()) {
      fail_argument("the format has {}, but the groups number {}.", spell_format({&item, 1}),
                    groups.size());
    }
    item.index = static_cast<int32_t>(groups[item.index]);
    role.queues.emplace(item.index, kNoQueue);
  }
}

// For what Tutti itself runs, which may know its groups by name alone.
void choose_groups(Role& role, const Description& part, const Operator& op) {
  std::vector<size_t> groups;
  add_named_groups(part, op, groups);
  if (groups.empty() && role.queues.empty()) groups = all_groups(op);
  for (const size_t group : groups) role.queues.emplace(group, kNoQueue);
  if (role.queues.empty()) fail_argument("the operator has no group.");
  role.workers = role.queues.size();
  if (role.kind == Role::Kind::program && role.queues.size() != 1) {
    fail_argument("a TUTTI_KERNEL runs on one group, not {}. Name it.", role.queues.size());
  }
}

// Finds now whatever a launch would find wrong.
void dry_run(const Role& role, const Operator& op) {
  const ArgsBlock block(role.format,
                        {op.operands, [](const void* at, size_t) { return const_cast<void*>(at); },
                         [](size_t) { return nullptr; }});
  if (role.program.program == nullptr) return;
  for (const auto& [group, queue] : role.queues) {
    Communicator& communicator = *op.groups[group].communicator;
    communicator.programs().adopt(role.program.program);
    if (role.kind == Role::Kind::program) communicator.checker().check(kernel_call(role, block));
  }
}

Role make_role(const Description& part, const Description& task, size_t index, const Operator& op) {
  const auto& program = part.program.program;
  Role role{.kind = Role::Kind::server, .task = index, .label = describe(part)};
  if (part.kind == TUTTI_LAUNCH_COMPUTE) role.kind = Role::Kind::kernel;
  if (program && program->spec().kind == TUTTI_KERNEL) role.kind = Role::Kind::program;
  role.program = part.program;
  read_format(role, part, task, op);
  if (role.kind != Role::Kind::kernel && names_built_in_server(part)) {
    choose_groups(role, part, op);
  } else {
    role.function = op.functions.find(part.library.value_or(""), part.symbol.value_or(""));
    role.workers = std::max(part.block_dim, 1U);
  }
  dry_run(role, op);
  return role;
}

void add_use(std::vector<Use>& uses, const Role& role, const Group& group) {
  const bool serves = role.kind == Role::Kind::server;
  auto use = std::ranges::find(uses, group.communicator, &Use::communicator);
  if (use == uses.end()) use = uses.insert(use, {group.communicator});
  if (serves && use->most_collectives != 0) {
    fail_argument(
        "the communicator of group {:?} would be served twice at once, in an order that the ranks "
        "do not share. Use one server, or split the communicator.",
        group.name);
  }
  // However many calls a queue has, it counts as one, since ranks compare where it ends.
  if (serves) use->fewest_collectives = use->most_collectives = 1;
  use->messages |= !serves;
}

Member add_roles(LoadedList& loaded, const Description& task, size_t index) {
  Member member{index, describe(task)};
  size_t workers = 0;
  for (const Description& part : task.parts.empty() ? std::span(&task, 1) : std::span(task.parts)) {
    Role& role = loaded.roles.emplace_back(make_role(part, task, index, loaded.op));
    workers = checked_count(workers + role.workers, kMostWorkers, "workers");
    if (role.kind == Role::Kind::kernel) continue;
    for (auto& [group, queue] : role.queues) {
      add_use(member.uses, role, loaded.op.groups[group]);
      if (role.kind != Role::Kind::server) continue;
      queue = loaded.queues.size();
      loaded.queues.push_back({loaded.op.groups[group], role.program});
    }
  }
  return member;
}

// A kernel's server is the one in its own fusion. The rest share one, or pair off in order.
void find_servers(LoadedList& loaded, size_t group) {
  std::map<size_t, size_t> queue_of_task;
  std::vector<Role*> kernels;
  for (Role& role : loaded.roles) {
    if (!role.queues.contains(group)) continue;
    if (role.kind == Role::Kind::server) queue_of_task[role.task] = role.queues[group];
    if (role.kind == Role::Kind::kernel) kernels.push_back(&role);
  }
  const auto connect = [&](Role& kernel, size_t queue) {
    kernel.queues[group] = queue;
    ++loaded.queues[queue].kernels;
  };
  std::vector<Role*> rest;
  for (Role* kernel : kernels) {
    const auto own = queue_of_task.find(kernel->task);
    own != queue_of_task.end() ? connect(*kernel, own->second) : rest.push_back(kernel);
  }
  std::vector<size_t> idle;
  for (const auto& [task, queue] : queue_of_task) {
    if (loaded.queues[queue].kernels == 0) idle.push_back(queue);
  }
  if (!rest.empty() && idle.size() != 1 && idle.size() != rest.size()) {
    fail_argument(
        "group {:?} has {} servers for {} kernels, the first of which is task {}. Give them one "
        "server, or one each.",
        loaded.op.groups[group].name, idle.size(), rest.size(), rest.front()->task);
  }
  for (size_t i = 0; i < rest.size(); ++i) connect(*rest[i], idle[i % idle.size()]);
}

// Each record and its wait get an event of their own, from which the plan makes an edge.
class Pairs {
 public:
  Work node_for(const Description& task) {
    const std::string& name = task.groups.front();
    auto& [events, records, waits] = groups_[name];
    const size_t index = task.kind == TUTTI_LAUNCH_RECORD ? records++ : waits++;
    if (index == events.size()) events.push_back(std::make_shared<Event>(name, false));
    if (task.kind == TUTTI_LAUNCH_RECORD) return Record{events[index]};
    return Wait{events[index], INFINITY};
  }

 private:
  struct OfGroup {
    std::vector<std::shared_ptr<Event>> events;
    size_t records = 0;
    size_t waits = 0;
  };
  std::map<std::string, OfGroup> groups_;
};

// A task's start and its end are two moments. A kernel cannot end before its server has started,
// nor a server before its kernels have ended. The list can run if the moments have an order.
void check_servers_run_beside_kernels(const LoadedList& loaded, const GraphSchedule& plan) {
  const auto start = [](size_t task) { return 2 * task; };
  const auto end = [](size_t task) { return 2 * task + 1; };
  std::vector<std::vector<size_t>> later(2 * plan.steps.size());
  std::vector<size_t> waiting_for(later.size());
  const auto order = [&](size_t first, size_t second) {
    later[first].push_back(second);
    ++waiting_for[second];
  };
  for (size_t task = 0; task < plan.steps.size(); ++task) {
    order(start(task), end(task));
    for (const tutti_node next : plan.steps[task].successors) order(end(task), start(next));
  }
  std::vector<const Role*> server_of(loaded.queues.size());
  for (const Role& role : loaded.roles) {
    if (role.kind != Role::Kind::server) continue;
    for (const auto& [group, queue] : role.queues) server_of[queue] = &role;
  }
  std::vector<std::pair<const Role*, const Role*>> pairs;
  for (const Role& kernel : loaded.roles) {
    if (kernel.kind != Role::Kind::kernel) continue;
    for (const auto& [group, queue] : kernel.queues) {
      const Role& server = *server_of[queue];
      if (server.task == kernel.task) continue;
      pairs.emplace_back(&kernel, &server);
      order(start(server.task), end(kernel.task));
      order(end(kernel.task), end(server.task));
    }
  }

  std::vector<size_t> ready;
  for (size_t moment = 0; moment < later.size(); ++moment) {
    if (waiting_for[moment] == 0) ready.push_back(moment);
  }
  for (size_t i = 0; i < ready.size(); ++i) {
    for (const size_t next : later[ready[i]]) {
      if (--waiting_for[next] == 0) ready.push_back(next);
    }
  }
  for (const auto& [kernel, server] : pairs) {
    if (waiting_for[end(kernel->task)] == 0) continue;
    fail_argument(
        "task {} ({}) needs task {} ({}) beside it, but they would never run together. Put them on "
        "two streams with no wait between them, or fuse them.",
        kernel->task, kernel->label, server->task, server->label);
  }
}

}  // namespace

Subgraph load(std::span<const Description> list, const Operator& op) try {
  const auto loaded = std::make_shared<LoadedList>();
  loaded->op = op;
  GraphDefinition definition{op.name};
  Pairs pairs;
  std::map<uint32_t, tutti_node> last_on_stream;
  for (tutti_node node = 0; node < list.size(); ++node) {
    const Description& task = list[node];
    const bool orders = task.kind == TUTTI_LAUNCH_RECORD || task.kind == TUTTI_LAUNCH_WAIT;
    try {
      definition.nodes.push_back(orders ? pairs.node_for(task) : add_roles(*loaded, task, node));
    } catch (const Error& error) {
      throw error.within(fmt::format("task {} ({})", node, describe(task)));
    }
    const auto [last, is_first] = last_on_stream.try_emplace(task.stream, node);
    if (!is_first) definition.edges.emplace_back(std::exchange(last->second, node), node);
  }
  for (size_t group = 0; group < op.groups.size(); ++group) find_servers(*loaded, group);

  Subgraph graph{.if_true = std::make_shared<GraphSchedule>(std::move(definition))};
  check_servers_run_beside_kernels(*loaded, *graph.if_true);
  graph.begin = [loaded](const Ensemble::Turns& sequence_slots) {
    return begin_run(*loaded, sequence_slots);
  };
  return graph;
} catch (const Error& error) {
  throw error.within(fmt::format("operator {:?}", op.name));
}

}  // namespace tutti::launch
