// Descriptions of work: what a stream is given, and what a graph keeps as its nodes.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "comm/communicator.hpp"
#include "tasks/event.hpp"

namespace tutti {

struct GraphSchedule;

/// A batch of calls, with its own copies of their arrays.
class StoredCalls {
 public:
  struct Entry {
    tutti_call call;
    size_t in_bytes;
    size_t out_bytes;
  };

  /// Throws if a call is bad. The peers are not told, since nothing has been issued.
  StoredCalls(std::shared_ptr<Communicator> communicator, std::span<const tutti_call> calls);

  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<tutti_call_kind> kinds() const;
  /// The call as it was checked, if the batch is one even collective that names no program.
  const Call* single() const { return single_.get(); }

 private:
  const size_t* keep(const size_t* array, size_t length);

  std::shared_ptr<Communicator> communicator_;
  std::shared_ptr<const Call> single_;
  std::vector<Entry> entries_;
  std::vector<std::shared_ptr<const tutti_program>> programs_;
  std::vector<std::shared_ptr<const std::vector<size_t>>> arrays_;
};

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

struct HostFunction {
  void (*invoke)(tutti_host_function, void*);  ///< throws if the function fails
  tutti_host_function function;
  std::shared_ptr<void> context;

  void operator()() const { invoke(function, context.get()); }
};

struct Record {
  std::shared_ptr<Event> event;
};

struct Wait {
  std::shared_ptr<Event> event;
  double timeout;         ///< on a stream; in a graph a wait is an edge
  bool is_given = false;  ///< the timeout is the caller's, and not the default
};

/// What some work does on one communicator, whichever branches it takes.
struct Use {
  std::shared_ptr<Communicator> communicator;
  size_t fewest_collectives = 0;
  size_t most_collectives = 0;
  bool messages = false;
};

/// What the members of a subgraph share for one run of it.
class Ensemble {
 public:
  /// The launch's turn on a communicator on which some member makes collectives.
  using Turns = std::function<SequenceSlot(const Communicator&)>;

  virtual ~Ensemble() = default;
  virtual void run(size_t member) = 0;
  /// Releases whoever waits for a member that has failed, or will not run.
  virtual void skip(size_t member, const Error& cause) = 0;
};

/// A node that its subgraph's ensemble runs.
struct Member {
  size_t index;
  std::string label;
  std::vector<Use> uses;
};

/// Runs one of two graphs; the first, if there is no condition.
struct Subgraph {
  std::function<bool()> condition;
  std::shared_ptr<const GraphSchedule> if_true;
  std::shared_ptr<const GraphSchedule> if_false;
  std::vector<tutti_binding> bindings;
  /// Called before each run, if the graph has members.
  std::function<std::unique_ptr<Ensemble>(const Ensemble::Turns&)> begin;
};

/// Collectives and the computing between them, which hold one place in a communicator's order.
struct Composite {
  /// Where this launch of a graph has the `bytes` at an address.
  using Locate = std::function<void*(const void* address, size_t bytes)>;

  std::shared_ptr<Communicator> communicator;
  const char* name;  ///< static text
  /// Makes all of its calls in `sequence_slot`, which it leaves open. If it throws, the peers are
  /// told.
  std::function<void(const SequenceSlot& sequence_slot, const Locate& locate)> run;
};

using Work =
    std::variant<StoredCalls, Composite, Copy, HostFunction, Record, Wait, Subgraph, Member>;

/// For std::visit.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// Tells the peers that calls of these kinds will not be made, because of `cause`.
void skip_calls(Communicator& communicator, const std::vector<tutti_call_kind>& kinds,
                const Error& cause, std::optional<SequenceSlot> sequence_slot);

}  // namespace tutti
