// The fused products that Lcoc and LinearParallel share, and their way into Tutti.
#pragma once

#include <lcal_types.h>
#include <tutti/fused.h>

#include "hccl/call.hpp"

namespace tutti::cann {

/// The bytes of workspace that queue_product needs.
size_t product_workspace(Lcal::LcalType type, const tutti_product& product, int ranks);

/// Declares the memory of `batch` products that lie one after the other, or throws to refuse it.
void use_product(Lcal::LcalType type, int ranks, const Stream& stream, const tutti_product& product,
                 Access workspace, size_t batch = 1);

/// Queues the making of `batch` matrices of `rows` by `columns` from their transposes. The memory
/// must have been declared.
void queue_transposition(const Stream& stream, void* to, const void* from, tutti_dtype dtype,
                         size_t batch, size_t rows, size_t columns);

/// `comm` may be null for a pure product. If the memory is refused, the peers are told.
void queue_product(Lcal::LcalType type, const Communicator* comm, const Stream& stream,
                   tutti_product product, void* workspace);

/// Returns what `prepare` does. If that throws, the peers are told, unless `comm` is null.
auto or_refuse_product(const Communicator* comm, const Stream& stream, auto prepare) {
  return or_refuse(TUTTI_ALL_REDUCE, prepare, [&](const NativeCall& refused) {
    if (comm != nullptr) submit(*comm, refused, stream);
  });
}

}  // namespace tutti::cann
