// Routings, dispatch and combine.

#include "api/task_handles.hpp"
#include "moe/gather.hpp"
#include "moe/routed_call.hpp"

using namespace tutti;

struct tutti_routing {
  tutti_comm comm;  // a copy of the handle, which may be destroyed first
  std::shared_ptr<const moe::Routing> routing;
};

namespace {

constexpr size_t kFirstRoutingOptionsSize =
    offsetof(tutti_routing_options, capacity) + sizeof(size_t);
constexpr size_t kFirstMoeCallSize = offsetof(tutti_moe_call, weights) + sizeof(void*);

moe::RoutedCall read_routed(const tutti_routing& on, tutti_call_kind kind,
                            const tutti_moe_call* given) {
  return {*on.comm.communicator, *on.routing, kind,
          read_sized(given, kFirstMoeCallSize, "the call")};
}

std::vector<Call> calls_of(const tutti_routing& on, const moe::RoutedCall& call) {
  return call.calls(*on.comm.communicator, *on.comm.routed_programs, *on.routing);
}

// A graph may run it at other addresses, so its calls are made each time.
Composite composite_of(const tutti_routing& on, const moe::RoutedCall& call) {
  return {on.comm.communicator, name_of(call.shape.kind),
          [on, call](const SequenceSlot& sequence_slot, const Composite::Locate& locate) {
            const auto bind = [&]<class T>(std::span<T>& buffer) {
              buffer = {static_cast<T*>(locate(buffer.data(), buffer.size_bytes())), buffer.size()};
            };
            moe::RoutedCall bound = call;
            bind(bound.in);
            bind(bound.out);
            bind(bound.weights);
            bound.check_buffers();
            on.comm.communicator->run(calls_of(on, bound), sequence_slot);
          }};
}

tutti_status submit_routed(const tutti_routing* routing, tutti_call_kind kind,
                           const tutti_moe_call* given, tutti_stream* stream) {
  return guarded([&] {
    const tutti_routing& on = required(routing, "the routing");
    const auto read = [&] { return read_routed(on, kind, given); };
    if (stream != nullptr) {
      return submit_work(stream,
                         composite_of(on, or_refuse(&on.comm, stream, name_of(kind), read)));
    }
    open(&on.comm).run(
        or_refuse(&on.comm, nullptr, name_of(kind), [&] { return calls_of(on, read()); }));
  });
}

tutti_status start_routed(const tutti_routing* routing, tutti_call_kind kind,
                          const tutti_moe_call* given, tutti_request** request) {
  return guarded([&] {
    if (request != nullptr) *request = nullptr;
    const tutti_routing& on = required(routing, "the routing");
    open(&on.comm).check_alive();
    std::unique_ptr<tutti_request> handle;
    std::vector<Call> batch = or_refuse(&on.comm, nullptr, name_of(kind), [&] {
      required(request, "the place for the request");
      handle = std::make_unique<tutti_request>(tutti_request{on.comm.communicator});
      return calls_of(on, read_routed(on, kind, given));
    });
    handle->request = handle->communicator->start(std::move(batch));
    *request = handle.release();
  });
}

}  // namespace

std::shared_ptr<moe::Programs> tutti::make_routed_programs() {
  return std::make_shared<moe::Programs>();
}

tutti_status tutti_routing_create(tutti_comm* comm, const tutti_routing_options* options,
                                  const int64_t* choices, size_t tokens, tutti_routing** routing) {
  return guarded([&] {
    if (routing != nullptr) *routing = nullptr;
    Communicator& communicator = open(comm);
    moe::ChoiceGather gather = or_refuse(comm, nullptr, "routing", [&] {
      required(routing, "the place for the routing");
      return moe::ChoiceGather(communicator,
                               read_sized(options, kFirstRoutingOptionsSize, "the options struct"),
                               choices, tokens);
    });
    submit_work(nullptr, Composite{comm->communicator, "routing",
                                   [&](const SequenceSlot& sequence_slot,
                                       const Composite::Locate&) { gather.run(sequence_slot); }});
    try {
      *routing = new tutti_routing{
          *comm,
          std::make_shared<moe::Routing>(gather.take(), communicator.hosts(), communicator.rank())};
    } catch (const Error& error) {
      throw communicator.explain(error, "routing");
    }
  });
}

tutti_status tutti_routing_destroy(tutti_routing* routing) {
  return guarded([&] {
    if (routing != nullptr) dispose(routing, routing->comm.communicator->inherited());
  });
}

const tutti_routing_info* tutti_routing_describe(const tutti_routing* routing) {
  return routing != nullptr ? &routing->routing->info() : nullptr;
}

tutti_status tutti_dispatch(const tutti_routing* routing, const tutti_moe_call* call,
                            tutti_stream* stream) {
  return submit_routed(routing, TUTTI_DISPATCH, call, stream);
}

tutti_status tutti_combine(const tutti_routing* routing, const tutti_moe_call* call,
                           tutti_stream* stream) {
  return submit_routed(routing, TUTTI_COMBINE, call, stream);
}

tutti_status tutti_dispatch_start(const tutti_routing* routing, const tutti_moe_call* call,
                                  tutti_request** request) {
  return start_routed(routing, TUTTI_DISPATCH, call, request);
}

tutti_status tutti_combine_start(const tutti_routing* routing, const tutti_moe_call* call,
                                 tutti_request** request) {
  return start_routed(routing, TUTTI_COMBINE, call, request);
}
