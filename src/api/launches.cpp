// Launch descriptions, operators, and what kernels and servers call.

#include <tutti/launch.h>

#include "api/task_handles.hpp"
#include "base/settings.hpp"
#include "base/thread.hpp"
#include "tasks/launch/args_format.hpp"
#include "tasks/launch/list_run.hpp"

using namespace tutti;
using namespace tutti::launch;

struct tutti_launch_list {
  explicit tutti_launch_list(std::vector<Description> given)
      : tasks(std::move(given)), bytes(to_bytes(tasks)), views(view(tasks)) {}

  const tutti_launch* view(const std::vector<Description>& list) {
    const auto text = [](const auto& field) { return field ? field->c_str() : nullptr; };
    std::vector<tutti_launch>& array = arrays.emplace_back();
    for (const Description& task : list) {
      std::vector<const char*>& groups = names.emplace_back();
      for (const std::string& group : task.groups) groups.push_back(group.c_str());
      array.push_back({sizeof(tutti_launch), task.kind, task.stream, task.block_dim,
                       text(task.format), text(task.library), text(task.symbol), groups.data(),
                       groups.size(), task.program.program ? &task.program : nullptr,
                       view(task.parts), task.parts.size()});
    }
    return array.data();
  }

  const std::vector<Description> tasks;
  const std::string bytes;
  std::deque<std::vector<tutti_launch>> arrays;
  std::deque<std::vector<const char*>> names;
  const tutti_launch* const views;
};

struct tutti_operator {
  Operator op;
  ForkGuard fork_guard;
};

namespace {

constexpr size_t kFirstLaunchSize = offsetof(tutti_launch, part_count) + sizeof(size_t);
constexpr size_t kMostOperands = kMostIndex + 1;
constexpr size_t kMostDims = 64;
constexpr size_t kMostTilingBytes = 64 * kMiB;

template <class T>
std::span<const T> array_of(const T* items, size_t count, size_t most, const char* what) {
  if (checked_count(count, most, what) != 0 && items == nullptr) {
    fail_argument("the array of {} is null.", what);
  }
  return {items, count};
}

std::optional<std::string> text_of(const char* text) {
  return text != nullptr ? std::optional<std::string>(text) : std::nullopt;
}

std::vector<Description> read_launches(const tutti_launch* launches, size_t count, size_t most,
                                       size_t most_parts, const char* what) {
  std::vector<Description> list(array_of(launches, count, most, what).size());
  const auto* next = reinterpret_cast<const std::byte*>(launches);
  for (Description& task : list) {
    const auto given =
        read_sized(reinterpret_cast<const tutti_launch*>(next), kFirstLaunchSize, "a tutti_launch");
    next += launches->struct_size;
    task = {given.kind,
            given.stream,
            given.block_dim,
            text_of(given.args_format),
            text_of(given.library),
            text_of(given.symbol)};
    for (const char* group : array_of(given.groups, given.group_count, kMostGroups, "groups")) {
      task.groups.emplace_back(&required(group, "a group's name"));
    }
    if (given.program != nullptr) task.program = *given.program;
    task.parts = read_launches(given.parts, given.part_count, most_parts, 0,
                               most_parts != 0 ? "parts" : "parts in a part");
  }
  return list;
}

auto& open_operator(auto* op) {
  check_own(required(op, "the operator").fork_guard.inherited(), "operator");
  return op->op;
}

Tensor checked_tensor(const tutti_operand& given) {
  if (!is_known(given.dtype)) fail_argument("{} is not a tutti_dtype.", int{given.dtype});
  const auto shape = array_of(given.shape, given.dims, kMostDims, "dimensions");
  size_t bytes = kDtypes[given.dtype].size;
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, length, &bytes)) {
      fail_argument("a dimension of {} is negative, or more than any memory holds.", length);
    }
  }
  if (given.data == nullptr && bytes != 0) fail_argument("a buffer of {} bytes is null.", bytes);
  return {given.data, bytes, {shape.begin(), shape.end()}, given.dtype};
}

void declare(Operands::Declared& declared, const tutti_operand* operands, size_t count) {
  checked_count(declared.size() + 1, kMostOperands, "operands");
  std::vector<Tensor> tensors;
  for (const tutti_operand& operand : array_of(operands, count, kMostOperands, "operands")) {
    tensors.push_back(checked_tensor(operand));
  }
  declared.push_back(std::move(tensors));
}

void invoke(tutti_launch_function function, const void* args, const tutti_worker* worker) {
  call_user("its function", [&] { return function(args, worker); });
}

CallQueue& kernels_end(tutti_queue* queue) {
  if (required(queue, "the queue").serves) fail_argument("only a kernel may make this call.");
  return *queue->queue;
}

CallQueue& servers_end(tutti_queue* queue) {
  if (!required(queue, "the queue").serves) fail_argument("only a server may make this call.");
  return *queue->queue;
}

}  // namespace

// Descriptions

tutti_status tutti_launch_list_create(const tutti_launch* launches, size_t count,
                                      tutti_launch_list** list) {
  return guarded([&] {
    required(list, "the place for the new list") = nullptr;
    std::vector<Description> tasks =
        read_launches(launches, count, kMostTasks, kMostParts, "tasks");
    validate(tasks);
    *list = new tutti_launch_list(std::move(tasks));
  });
}

tutti_status tutti_launch_list_parse(const void* bytes, size_t size, tutti_launch_list** list) {
  return guarded([&] {
    required(list, "the place for the new list") = nullptr;
    const auto text = array_of(static_cast<const char*>(bytes), size, kMostListBytes, "bytes");
    *list = new tutti_launch_list(from_bytes({text.data(), text.size()}));
  });
}

tutti_status tutti_launch_list_destroy(tutti_launch_list* list) {
  delete list;
  return TUTTI_OK;
}

tutti_status tutti_launch_list_serialize(const tutti_launch_list* list, const void** bytes,
                                         size_t* size) {
  return guarded([&] {
    const std::string& kept = required(list, "the list").bytes;
    required(bytes, "the place for the bytes") = kept.data();
    required(size, "the place for the size") = kept.size();
  });
}

size_t tutti_launch_list_size(const tutti_launch_list* list) {
  return list != nullptr ? list->tasks.size() : 0;
}

const tutti_launch* tutti_launch_list_at(const tutti_launch_list* list, size_t index) {
  return index < tutti_launch_list_size(list) ? &list->views[index] : nullptr;
}

// Argument formats

tutti_status tutti_args_parse(const char* text, size_t length, const tutti_arg** args,
                              size_t* count) {
  struct Parsed {
    std::vector<tutti_arg> items;
  };
  return guarded([&] {
    required(args, "the place for the items") = nullptr;
    required(count, "the place for the count") = 0;
    auto& items = per_thread<Parsed>().items;
    items = parse_format({&required(text, "the format"), length});
    *args = items.data();
    *count = items.size();
  });
}

tutti_status tutti_args_spell(const tutti_arg* args, size_t count, const char** text) {
  struct Spelled {
    std::string text;
  };
  return guarded([&] {
    required(text, "the place for the text") = nullptr;
    std::string& kept = per_thread<Spelled>().text;
    kept = spell_format(array_of(args, count, kMostFormatBytes, "items"));
    *text = kept.c_str();
  });
}

// Kernels and servers

tutti_status tutti_worker_barrier(const tutti_worker* worker) {
  return guarded([&] { barrier(required(worker, "the worker")); });
}

int tutti_queue_rank(const tutti_queue* queue) {
  return queue != nullptr ? queue->queue->communicator().rank() : -1;
}

int tutti_queue_size(const tutti_queue* queue) {
  return queue != nullptr ? queue->queue->communicator().size() : -1;
}

tutti_status tutti_queue_put(tutti_queue* queue, uint64_t number, const tutti_call* call) {
  return guarded([&] { kernels_end(queue).put(number, read_calls(call, 1).front()); });
}

tutti_status tutti_queue_commit(tutti_queue* queue, uint64_t number) {
  return guarded([&] { kernels_end(queue).commit(number); });
}

tutti_status tutti_queue_wait(tutti_queue* queue, uint64_t number) {
  return guarded([&] { kernels_end(queue).wait(number); });
}

tutti_status tutti_queue_finish(tutti_queue* queue) {
  return guarded([&] { kernels_end(queue).finish(); });
}

tutti_status tutti_queue_serve(tutti_queue* queue, tutti_queue_handler handler, void* context) {
  return guarded([&] {
    servers_end(queue).serve([&](const tutti_call& call) {
      if (handler == nullptr) return queue->queue->run(call);
      call_user("the handler", [&] { return handler(context, queue, &call); });
    });
  });
}

tutti_status tutti_queue_run(tutti_queue* queue, const tutti_call* call) {
  return guarded([&] { servers_end(queue).run(read_calls(call, 1).front()); });
}

// Operators

tutti_status tutti_operator_create(const char* name, tutti_operator** op) {
  return guarded([&] {
    required(op, "the place for the new operator") = nullptr;
    *op = new tutti_operator{
        {name_or_number(name, "operator"), invoke, Settings::from_environment().timeout}};
  });
}

tutti_status tutti_operator_destroy(tutti_operator* op) {
  return guarded([&] {
    if (op != nullptr) dispose(op, op->fork_guard.inherited());
  });
}

tutti_status tutti_operator_add_input(tutti_operator* op, const tutti_operand* operands,
                                      size_t count) {
  return guarded([&] { declare(open_operator(op).operands.inputs, operands, count); });
}

tutti_status tutti_operator_add_output(tutti_operator* op, const tutti_operand* operands,
                                       size_t count) {
  return guarded([&] { declare(open_operator(op).operands.outputs, operands, count); });
}

tutti_status tutti_operator_add_workspace(tutti_operator* op, void* data, size_t bytes) {
  return guarded([&] {
    const auto length = static_cast<int64_t>(bytes);
    const tutti_operand operand{data, &length, 1, TUTTI_UINT8};
    declare(open_operator(op).operands.workspaces, &operand, 1);
  });
}

tutti_status tutti_operator_set_tiling(tutti_operator* op, const void* data, size_t bytes) {
  return guarded([&] {
    const auto given =
        array_of(static_cast<const std::byte*>(data), bytes, kMostTilingBytes, "bytes of tiling");
    auto& tiling = open_operator(op).operands.tiling;
    tiling.resize((bytes + sizeof tiling[0] - 1) / sizeof tiling[0]);
    std::ranges::copy(given, reinterpret_cast<std::byte*>(tiling.data()));
  });
}

tutti_status tutti_operator_set_group(tutti_operator* op, const char* name, tutti_comm* comm) {
  return guarded([&] {
    std::vector<Group>& groups = open_operator(op).groups;
    open(comm);
    Group group{&required(name, "the group's name"), comm->communicator};
    const auto known = std::ranges::find(groups, group.name, &Group::name);
    if (known != groups.end()) {
      *known = std::move(group);
    } else {
      checked_count(groups.size() + 1, kMostGroups, "groups");
      groups.push_back(std::move(group));
    }
  });
}

tutti_status tutti_operator_set_timeout(tutti_operator* op, double seconds) {
  return guarded([&] {
    if (!(seconds >= 0)) fail_argument("the timeout is {}, but must not be negative.", seconds);
    open_operator(op).timeout = seconds != 0 ? seconds : Settings::from_environment().timeout;
  });
}

tutti_status tutti_operator_set_function(tutti_operator* op, const char* library,
                                         const char* symbol, tutti_launch_function function) {
  return guarded([&] {
    if (function == nullptr) fail_argument("the function is null.");
    open_operator(op).functions.set(text_of(library).value_or(""), &required(symbol, "the symbol"),
                                    function);
  });
}

tutti_status tutti_operator_load_library(tutti_operator* op, const char* library,
                                         const char* path) {
  return guarded([&] {
    open_operator(op).functions.load(&required(library, "the library's name"),
                                     &required(path, "the library's path"));
  });
}

tutti_status tutti_graph_add_launches(tutti_graph* graph, const tutti_launch_list* list,
                                      const tutti_operator* op, tutti_node* node) {
  return guarded([&] {
    add_to_graph(graph, load(required(list, "the list").tasks, open_operator(op)), node);
  });
}
