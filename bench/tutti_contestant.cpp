#include <string_view>

#include "cli/bench/check.hpp"
#include "contestant.hpp"

namespace tutti::bench {
namespace {

Buffer shared_buffer() {
  void* memory = nullptr;
  check(tutti_alloc(kMaxBytes, &memory));
  return {memory, tutti_free};
}

Call prepare(tutti_comm* comm, tutti_dtype type, const Workload& w, void* in, void* out) {
  const size_t count = w.count;
  switch (w.kind) {
    case TUTTI_ALL_REDUCE:
      return [=](int) { check(tutti_all_reduce(comm, in, out, count, type, TUTTI_SUM, nullptr)); };
    case TUTTI_REDUCE:
      return [=](int root) {
        check(tutti_reduce(comm, in, out, count, type, TUTTI_SUM, root, nullptr));
      };
    case TUTTI_BROADCAST:
      return [=](int root) {
        check(tutti_broadcast(comm, w.rank == root ? in : out, count, type, root, nullptr));
      };
    case TUTTI_ALL_GATHER:
      return [=](int) { check(tutti_all_gather(comm, in, out, count, type, nullptr)); };
    case TUTTI_ALL_GATHER_V:
      return [=](int) {
        check(tutti_all_gather_v(comm, in, out, w.counts.data(), w.offsets.data(), type, nullptr));
      };
    case TUTTI_REDUCE_SCATTER:
      return
          [=](int) { check(tutti_reduce_scatter(comm, in, out, count, type, TUTTI_SUM, nullptr)); };
    case TUTTI_REDUCE_SCATTER_V:
      return [=](int) {
        check(tutti_reduce_scatter_v(comm, in, out, w.counts.data(), w.offsets.data(), type,
                                     TUTTI_SUM, nullptr));
      };
    case TUTTI_ALL_TO_ALL:
      return [=](int) { check(tutti_all_to_all(comm, in, out, count, type, nullptr)); };
    case TUTTI_ALL_TO_ALL_V:
      return [=](int) {
        check(tutti_all_to_all_v(comm, in, w.counts.data(), w.offsets.data(), out, w.counts.data(),
                                 w.offsets.data(), type, nullptr));
      };
    case TUTTI_ALL_TO_ALL_MATRIX:
      return [=](int) {
        check(tutti_all_to_all_matrix(comm, in, out, w.matrix.data(), type, nullptr));
      };
    case TUTTI_GATHER:
      return [=](int root) { check(tutti_gather(comm, in, out, count, type, root, nullptr)); };
    case TUTTI_SCATTER:
      return [=](int root) { check(tutti_scatter(comm, in, out, count, type, root, nullptr)); };
    case TUTTI_BARRIER:
      return [=](int) { check(tutti_barrier(comm, nullptr)); };
    case kSendRecv:
      return [comm, batch = calls_of(w, type, in, out)](int) {
        check(tutti_submit(comm, batch.data(), batch.size(), nullptr));
      };
    case kPingPong:
      if (w.ranks % 2 != 0) return {};
      return [=, rank = w.rank](int) {
        if (rank % 2 == 0) check(tutti_send(comm, in, count, type, rank ^ 1, 0, nullptr));
        check(tutti_recv(comm, out, count, type, rank ^ 1, 0, nullptr, nullptr));
        if (rank % 2 != 0) check(tutti_send(comm, in, count, type, rank ^ 1, 0, nullptr));
      };
    default:
      return {};
  }
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

Contestant tutti_contestant(const std::string& name, tutti_comm* world) {
  std::string_view rest = name;
  const bool known = consume(rest, "tutti");
  const auto allocate = consume(rest, "-shared") ? shared_buffer : heap_buffer;
  const tutti_dtype dtype = consume(rest, "-bf16") ? TUTTI_BFLOAT16 : TUTTI_FLOAT32;
  const bool forced = consume(rest, ":");
  if (!known || (!forced && !rest.empty()))
    throw std::runtime_error("no contestant is called \"" + name + "\"; --help lists them");

  // A forced algorithm gets a communicator of its own, so that all are lined up in the same way.
  std::shared_ptr<tutti_comm> own;
  if (forced) {
    tutti_comm* copy = nullptr;
    check(tutti_comm_split(world, 0, 0, &copy));
    own.reset(copy, tutti_comm_destroy);
    check(tutti_comm_set_algorithm(copy, std::string(rest).c_str()));
  }
  const auto line_up = [world] {
    const float one = 1;
    float sum = 0;
    check(tutti_all_reduce(world, &one, &sum, 1, TUTTI_FLOAT32, TUTTI_SUM, nullptr));
  };
  return {
      name, dtype, allocate(), allocate(), line_up, [=](const Workload& w, void* in, void* out) {
        return prepare(own ? own.get() : world, dtype, w, in, out);
      }};
}

}  // namespace tutti::bench
