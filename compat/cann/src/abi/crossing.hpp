// How a call with strings gets from old_abi.cpp to new_abi.cpp. Parameters go field by field.
#pragma once

#include <graph/kernel_launch_info.h>
#include <lcal_comm.h>

#include <span>
#include <tuple>

#include "abi/adapter.hpp"

namespace tutti::cann {

/// Points to a string's characters, to an operation, or to a value that both ABIs lay out alike. A
/// list of nodes gives only its size, and their fields follow.
struct Field {
  const void* data = nullptr;
  size_t size = 0;
  std::shared_ptr<AnyOperation> operation = nullptr;
};

using Params =
    std::tuple<atb::GraphParam, atb::common::EventParam, atb::common::IfCondParam,
               atb::infer::ElewiseParam, atb::infer::LinearParam, atb::infer::AllReduceParam,
               atb::infer::AllGatherParam, atb::infer::ReduceScatterParam,
               atb::infer::BroadcastParam, atb::infer::AllToAllParam, atb::infer::AllToAllVParam,
               atb::infer::SendParam, atb::infer::RecvParam, atb::infer::LinearParallelParam>;

// A structured binding must name every field, so a struct cannot gain one that is not passed on.
#define TUTTI_FIELDS(Struct, ...)           \
  inline auto fields_of(atb::Struct& all) { \
    auto& [__VA_ARGS__] = all;              \
    return std::tie(__VA_ARGS__);           \
  }
#define TUTTI_COMM_FIELDS(Struct, ...) \
  TUTTI_FIELDS(infer::Struct, rank, size, root, backend, comm, mode, table, domain, __VA_ARGS__)

TUTTI_FIELDS(Node, operation, in, out, reshapes, chunks)
TUTTI_FIELDS(GraphParam, name, in, out, internal, nodes, infer_shape)
TUTTI_FIELDS(common::IfCondParam, data, handle, a, b, rsv)
TUTTI_COMM_FIELDS(AllReduceParam, reduction, quantisation, output, rsv)
TUTTI_COMM_FIELDS(AllGatherParam, rsv)
TUTTI_COMM_FIELDS(ReduceScatterParam, reduction, rsv)
TUTTI_COMM_FIELDS(BroadcastParam, rsv)
TUTTI_COMM_FIELDS(AllToAllParam, transposes, rsv)
TUTTI_COMM_FIELDS(AllToAllVParam, sent, sent_at, received, received_at, rsv)
TUTTI_COMM_FIELDS(SendParam, peer, rsv)
TUTTI_COMM_FIELDS(RecvParam, peer, rsv)
TUTTI_COMM_FIELDS(LinearParallelParam, type, transposed, residual, keeps, quantisation, group,
                  output, rsv)

#undef TUTTI_COMM_FIELDS
#undef TUTTI_FIELDS

/// Creates the library's operation for the `kind`-th of Params, or updates it if `twin` is one.
/// It changes nothing if it throws.
void configure_twin(size_t kind, std::span<const Field> fields,
                    std::shared_ptr<AnyOperation>& twin);

int init_lcal_thread(Lcal::LcalComm& comm, std::string_view uid);
Characters print_lcal_dfx(const Lcal::LcalComm& comm);
ge::KernelLaunchInfo create_ccu_task(const gert::ExeResGenerationContext* context,
                                     const std::vector<std::string_view>& groups);

}  // namespace tutti::cann
