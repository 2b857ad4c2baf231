// From a list of descriptions, and an operator, to a graph.
#pragma once

#include "tasks/launch/args_block.hpp"
#include "tasks/launch/call_queue.hpp"
#include "tasks/launch/description.hpp"
#include "tasks/launch/functions.hpp"
#include "tasks/thread_pool.hpp"

namespace tutti::launch {

inline constexpr uint32_t kMostWorkers = 1024;  ///< of one task, its parts together

struct Operator {
  std::string name;
  /// Calls a user's function, and throws if it fails.
  void (*invoke)(tutti_launch_function, const void* args, const tutti_worker*);
  double timeout;
  Operands operands;
  std::vector<Group> groups;
  Functions functions;
};

/// What runs on one team of workers: a task, or a part of a fusion.
struct Role {
  enum class Kind : uint8_t { kernel, server, program };

  Kind kind;
  size_t task;
  std::string label;
  uint32_t workers = 1;
  tutti_launch_function function = nullptr;  ///< null for the built-in server, and for a program
  tutti_program program;
  std::vector<tutti_arg> format;  ///< a queue's index is that of its group in the operator
  /// From each group that it works on to its queue there. A program has none.
  std::map<size_t, size_t> queues;
};

/// A list whose names have all been resolved. It never changes.
struct LoadedList {
  Operator op;
  std::vector<Role> roles;  ///< in the order of the list
  std::vector<QueuePlan> queues;
  mutable ThreadPool thread_pool;
};

/// Throws if the list does not fit the operator, or could not run to its end.
Subgraph load(std::span<const Description> list, const Operator& op);

}  // namespace tutti::launch
