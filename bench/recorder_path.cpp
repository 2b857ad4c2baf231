// What tutti_all_reduce does with a null stream. It is compiled twice, the second time with all
// recording left out. Everything that differs between the two is inlined into here.
#include "api/boundary.hpp"

namespace tutti::bench {

tutti_status TUTTI_BENCH_PATH(tutti_comm* comm, const void* in, void* out, size_t count,
                              tutti_dtype dtype, tutti_op op, tutti_stream* /*stream*/) {
  return guarded([&]() __attribute__((always_inline)) {
    Communicator& communicator = open(comm);
    Call call = communicator.check(EvenCall{TUTTI_ALL_REDUCE, dtype, op, 0, in, out, count});
    communicator.run(call);
  });
}

}  // namespace tutti::bench
