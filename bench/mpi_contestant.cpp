#include <mpi.h>

#include "contestant.hpp"

namespace tutti::bench {
namespace {

// MPI ends the job on an error, so no status is looked at.
Call prepare(const Workload& w, void* in, void* out) {
  const int count = static_cast<int>(w.count);
  const int rank = w.rank;
  const std::vector<int> counts(w.counts.begin(), w.counts.end());
  const std::vector<int> offsets(w.offsets.begin(), w.offsets.end());
  switch (w.kind) {
    case TUTTI_ALL_REDUCE:
      return [=](int) { MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); };
    case TUTTI_REDUCE:
      return
          [=](int root) { MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, root, MPI_COMM_WORLD); };
    case TUTTI_BROADCAST:
      return [=](int root) {
        MPI_Bcast(rank == root ? in : out, count, MPI_FLOAT, root, MPI_COMM_WORLD);
      };
    case TUTTI_ALL_GATHER:
      return
          [=](int) { MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD); };
    case TUTTI_ALL_GATHER_V:
      return [=](int) {
        MPI_Allgatherv(in, counts[rank], MPI_FLOAT, out, counts.data(), offsets.data(), MPI_FLOAT,
                       MPI_COMM_WORLD);
      };
    case TUTTI_REDUCE_SCATTER:
      return [=](int) {
        MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      };
    case TUTTI_REDUCE_SCATTER_V:
      return [=](int) {
        MPI_Reduce_scatter(in, out, counts.data(), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      };
    case TUTTI_ALL_TO_ALL:
      return
          [=](int) { MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, MPI_COMM_WORLD); };
    case TUTTI_ALL_TO_ALL_V:
    case TUTTI_ALL_TO_ALL_MATRIX:
      return [=](int) {
        MPI_Alltoallv(in, counts.data(), offsets.data(), MPI_FLOAT, out, counts.data(),
                      offsets.data(), MPI_FLOAT, MPI_COMM_WORLD);
      };
    case TUTTI_GATHER:
      return [=](int root) {
        MPI_Gather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, root, MPI_COMM_WORLD);
      };
    case TUTTI_SCATTER:
      return [=](int root) {
        MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, root, MPI_COMM_WORLD);
      };
    case TUTTI_BARRIER:
      return [](int) { MPI_Barrier(MPI_COMM_WORLD); };
    case kSendRecv:
      return [=, next = w.next(), previous = w.previous()](int) {
        MPI_Sendrecv(in, count, MPI_FLOAT, next, 0, out, count, MPI_FLOAT, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      };
    case kPingPong:
      if (w.ranks % 2 != 0) return {};
      return [=](int) {
        if (rank % 2 == 0) MPI_Send(in, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD);
        MPI_Recv(out, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank % 2 != 0) MPI_Send(in, count, MPI_FLOAT, rank ^ 1, 0, MPI_COMM_WORLD);
      };
    default:
      return {};
  }
}

void line_up() {
  const float one = 1;
  float sum = 0;
  MPI_Allreduce(&one, &sum, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

}  // namespace

Contestant mpi_contestant() {
  return {"mpi", TUTTI_FLOAT32, heap_buffer(), heap_buffer(), line_up, prepare};
}

}  // namespace tutti::bench
