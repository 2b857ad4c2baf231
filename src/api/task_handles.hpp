// The handles of streams and events, and the work that streams and graphs both take.
#pragma once

#include "api/boundary.hpp"
#include "tasks/stream.hpp"

namespace tutti {
class CudaStream;
}

/// It holds one of the two.
struct tutti_stream {
  std::shared_ptr<tutti::Stream> stream;
  std::shared_ptr<tutti::CudaStream> cuda = {};
};

struct tutti_event {
  std::shared_ptr<tutti::Event> event;
  double default_timeout;
  tutti::ForkGuard fork_guard;
};

namespace tutti {

Stream& open(const tutti_stream* stream);
const std::shared_ptr<Event>& open(const tutti_event* event);

/// Queues work; with a null stream, runs it.
void submit_work(tutti_stream* stream, Work work);

/// `node` may be null.
void add_to_graph(tutti_graph* graph, Work work, tutti_node* node);

Copy checked_copy(void* to, const void* from, size_t bytes);

/// Throws what a user's callback returned. `errors_before` is errors_so_far() from before it ran.
[[noreturn]] void fail_callback(const char* what, tutti_status status, uint64_t errors_before);

/// Runs a user's callback, and throws its failure.
void call_user(const char* what, const auto& function) {
  const uint64_t errors_before = errors_so_far();
  const tutti_status status = function();
  if (status != TUTTI_OK) fail_callback(what, status, errors_before);
}

/// Calls `take` with a pointer to `context`. If that returns, the pointer's last copy releases it.
template <class Take>
void pass_context(void* context, tutti_release_function release, Take take) {
  if (release == nullptr) return take(std::shared_ptr<void>(std::shared_ptr<void>(), context));
  struct Owner {
    void* context = nullptr;
    tutti_release_function release = nullptr;
    ~Owner() {
      if (release != nullptr) release(context);
    }
  };
  const auto owner = std::allocate_shared<Owner>(SlabAllocator<Owner>());
  take(std::shared_ptr<void>(owner, context));
  owner->context = context;
  owner->release = release;
}

/// For a call that is made of collectives: returns what `check` does. If that throws, the peers
/// hear of it, unless the call was only being captured.
auto or_refuse(const tutti_comm* comm, const tutti_stream* stream, const char* name, auto check) {
  Communicator& communicator = open(comm);
  try {
    return check();
  } catch (const Error& error) {
    if (stream == nullptr || !open(stream).capturing()) {
      communicator.decline({TUTTI_BARRIER},
                           fmt::format("had its {} refused: {}", name, error.what()), {});
    }
    throw communicator.explain(error, name);
  }
}

HostFunction checked_function(tutti_host_function function, std::shared_ptr<void> context);

/// The user's name, or one made from `kind` and a number.
std::string name_or_number(const char* name, const char* kind);

}  // namespace tutti
