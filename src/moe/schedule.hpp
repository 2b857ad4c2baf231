// From a routing to one rank's table of moves. Nothing here touches a peer or a buffer.
#pragma once

#include "algorithms/routed.hpp"
#include "moe/routing.hpp"

namespace tutti::moe {

/// All that the ranks of a dispatch or a combine must agree on, besides the routing.
struct Shape {
  tutti_call_kind kind;
  tutti_dtype dtype;
  size_t hidden;
  std::optional<tutti_dtype> format = {};  ///< of the blocks in which rows travel
  bool weighted = false;
};

RoutedForm form_of(const Shape& shape, const Routing& routing);

/// The bytes of a rank's two buffers.
struct BufferBytes {
  size_t in;
  size_t out;
};
BufferBytes buffer_bytes(const Shape& shape, const Routing& routing);

/// Throws unless a token's rows fit so much staging memory, whatever it has chosen.
void check_rows_fit(const Shape& shape, const Routing& routing, size_t stage_bytes);

/// In a weighted combine, the table has room for all ranks' weights from this word on.
inline constexpr size_t kWeightsWord = 2;
/// The table that algorithms/routed.hpp describes.
std::vector<uint64_t> schedule(const Shape& shape, const Routing& routing, size_t stage_bytes);

}  // namespace tutti::moe
