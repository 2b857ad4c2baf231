// The mesh all-reduce of examples/ccu, launched on a stream and synchronised.
#include "cli/bench/check.hpp"
#include "contestant.hpp"
#include "examples/ccu/all_reduce.hpp"

namespace tutti::bench {
namespace {

Buffer device_buffer() {
  void* memory = nullptr;
  example::check(aclrtMalloc(&memory, kMaxBytes, ACL_MEM_MALLOC_HUGE_FIRST));
  return {memory, aclrtFree};
}

std::shared_ptr<void> hccl_comm_beside(tutti_comm* world) {
  HcclRootInfo root;
  example::check(HcclGetRootInfo(&root));
  check(tutti_broadcast(world, &root, sizeof root, TUTTI_UINT8, 0, nullptr));
  HcclComm comm = nullptr;
  example::check(
      HcclCommInitRootInfo(tutti_comm_size(world), &root, tutti_comm_rank(world), &comm));
  return {comm, HcclCommDestroy};
}

}  // namespace

Contestant ccu_contestant(const std::string& name, tutti_comm* world) {
  const auto allocate = name == "ccu" ? device_buffer : heap_buffer;
  const std::shared_ptr<void> comm = hccl_comm_beside(world);
  const example::Mesh mesh(comm.get(), nullptr);
  const CcuKernelHandle kernel = mesh.add("all_reduce", example::all_reduce);
  const auto call_on = [=, keep = comm](void* in, void* out, size_t count) -> Call {
    example::token_for(out, kMaxBytes);
    const example::Buffers buffers{example::address_of(in), example::address_of(out),
                                   example::token_for(in, kMaxBytes)};
    return [=](int) {
      launch_all_reduce(mesh, kernel, buffers, count);
      example::check(aclrtSynchronizeStream(nullptr));
    };
  };
  const Buffer spare = device_buffer();
  return {name,
          TUTTI_FLOAT32,
          allocate(),
          allocate(),
          [spare, one_element = call_on(spare.get(), spare.get(), 1)] { one_element(0); },
          [=](const Workload& w, void* in, void* out) {
            return w.kind == TUTTI_ALL_REDUCE ? call_on(in, out, w.count) : Call();
          }};
}

}  // namespace tutti::bench
