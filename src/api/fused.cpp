// Computation fused with collectives.

#include "api/task_handles.hpp"
#include "fused/matmul.hpp"
#include "fused/matrix_library.hpp"
#include "fused/tiled_call.hpp"
#include "tasks/graph_launch.hpp"

using namespace tutti;
using namespace tutti::fused;

namespace {

constexpr size_t kFirstProductSize = offsetof(tutti_product, release) + sizeof(void*);
constexpr size_t kFirstTiledCallSize = offsetof(tutti_tiled_call, release) + sizeof(void*);

/// A user's callback that throws its failure. Empty if there is none.
template <class... Args>
std::function<void(Args...)> throwing(const char* what, tutti_status (*callback)(void*, Args...),
                                      const std::shared_ptr<void>& context) {
  if (callback == nullptr) return {};
  return [=](Args... args) { call_user(what, [&] { return callback(context.get(), args...); }); };
}

tutti_product read(const tutti_product* given) {
  tutti_product p = read_sized(given, kFirstProductSize, "the product");
  if (p.weight_stride == 0) p.weight_stride = p.transposed != 0 ? p.k : p.n;
  return p;
}

Product product_of(const tutti_product& given, const std::shared_ptr<void>& context) {
  return {given, throwing("the product's function", given.multiply, context)};
}

void run_described(const auto& call, Sequence& sequence, Workspace& workspace) {
  try {
    call.run(sequence, workspace);
  } catch (const Error& error) {
    throw error.within(call.describe());
  }
}

// A stream's task would do the same, at a cost that shows beside a product of one short row.
void run_now(const auto& call, Communicator& communicator, Workspace& workspace) {
  const SequenceSlot sequence_slot = communicator.take_sequence_slot();
  Sequence sequence(communicator, sequence_slot, call.shape());
  try {
    run_described(call, sequence, workspace);
  } catch (...) {
    if (!sequence.ended())
      skip_calls(communicator, {TUTTI_BARRIER}, current_error(), sequence_slot);
    throw;
  }
  if (!sequence.ended()) communicator.pass(sequence_slot);
}

/// `call` is a Matmul or a TiledCall.
void submit(const tutti_comm* comm, const auto& call, const std::shared_ptr<void>& context,
            tutti_stream* stream) {
  Communicator& communicator = open(comm);
  or_refuse(comm, stream, call.name(), [&] { call.check(communicator); });
  if (stream == nullptr) return run_now(call, communicator, *comm->workspace);
  const auto run = [call, context, &communicator, workspace = comm->workspace](
                       const SequenceSlot& sequence_slot, const Composite::Locate& locate) {
    auto located = call;
    located.relocate(communicator, locate);
    Sequence sequence(communicator, sequence_slot, call.shape());
    run_described(located, sequence, *workspace);
  };
  submit_work(stream, Composite{comm->communicator, call.name(), run});
}

tutti_status submit_matmul(tutti_call_kind kind, const tutti_comm* comm,
                           const tutti_product* product, tutti_stream* stream) {
  return guarded([&] {
    const tutti_product given =
        or_refuse(comm, stream, Matmul{kind}.name(), [&] { return read(product); });
    pass_context(given.context, given.release, [&](const std::shared_ptr<void>& context) {
      submit(comm, Matmul{kind, product_of(given, context)}, context, stream);
    });
  });
}

struct StoredProduct {
  Product product;
  std::shared_ptr<void> context;
};

void multiply_located(tutti_host_function /*none*/, void* stored) {
  Product product = static_cast<const StoredProduct*>(stored)->product;
  product.relocate(product.operands.m, 0, current_binding_of);
  product.multiply(product.operands, 0);
}

}  // namespace

std::shared_ptr<Workspace> tutti::make_workspace() { return std::make_shared<Workspace>(); }

tutti_status tutti_matmul_library(const char** name) {
  return guarded([&] {
    required(name, "the place for the name") = nullptr;
    *name = MatrixLibrary::get().name().c_str();
  });
}

tutti_status tutti_matmul(const tutti_product* product, tutti_stream* stream) {
  return guarded([&] {
    const tutti_product given = read(product);
    pass_context(given.context, given.release, [&](const std::shared_ptr<void>& context) {
      const Product whole = product_of(given, context);
      whole.check(given.m, 0);
      if (stream == nullptr) return whole.multiply(given, 0);
      submit_work(stream,
                  HostFunction{multiply_located, nullptr,
                               std::make_shared<StoredProduct>(StoredProduct{whole, context})});
    });
  });
}

tutti_status tutti_matmul_all_reduce(tutti_comm* comm, const tutti_product* product,
                                     tutti_stream* stream) {
  return submit_matmul(TUTTI_ALL_REDUCE, comm, product, stream);
}

tutti_status tutti_matmul_reduce_scatter(tutti_comm* comm, const tutti_product* product,
                                         tutti_stream* stream) {
  return submit_matmul(TUTTI_REDUCE_SCATTER, comm, product, stream);
}

tutti_status tutti_all_gather_matmul(tutti_comm* comm, const tutti_product* product,
                                     tutti_stream* stream) {
  return submit_matmul(TUTTI_ALL_GATHER, comm, product, stream);
}

tutti_status tutti_submit_tiled(tutti_comm* comm, const tutti_tiled_call* call,
                                tutti_stream* stream) {
  return guarded([&] {
    const tutti_tiled_call given = or_refuse(comm, stream, "tiled call", [&] {
      return read_sized(call, kFirstTiledCallSize, "the call");
    });
    pass_context(given.context, given.release, [&](const std::shared_ptr<void>& context) {
      submit(comm,
             TiledCall{given, throwing("the producer", given.produce, context),
                       throwing("the consumer", given.consume, context)},
             context, stream);
    });
  });
}
