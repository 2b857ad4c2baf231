// What the tests of the default check share.
#pragma once

#include "rig.hpp"

namespace tutti::test {

using RigBody = std::function<void(const Rig&)>;

/// A strict check fails unless it is decided, and the default one then says so.
inline void expect_pass(int size, const RigBody& body, Mode mode = Mode::processes) {
  for (const Check check : {Check::by_default, Check::strict})
    EXPECT_EQ(standard_error_of([&] { on_rigs(size, mode, check, body); }), "");
}

struct SecondStream {
  explicit SecondStream(const Rig& rig) {
    EXPECT_OK(HcclThreadAcquireWithStream(rig.comm, COMM_ENGINE_CCU, stream, 0, &thread));
  }
  SecondStream(const SecondStream&) = delete;
  ~SecondStream() { aclrtDestroyStream(stream); }

  void launch(CcuKernelHandle kernel) const {
    EXPECT_OK(HcommCcuKernelLaunch(thread, kernel, nullptr, 0));
  }

  aclrtStream stream = new_stream();
  ThreadHandle thread = 0;
};

inline AscendC::ccu::LocalAddr whole(const OnDevice<>& memory) { return local(memory.data()); }

inline void copy(const AscendC::ccu::LocalAddr& to, const AscendC::ccu::LocalAddr& from,
                 const AscendC::ccu::Variable& bytes) {
  AscendC::ccu::Event done;
  AscendC::ccu::LocalCopy(to, from, bytes, done);
  AscendC::ccu::EventWait(done);
}

/// Rank 1 is on a host of its own. Returns the standard error.
inline std::string on_two_hosts(int size, const RigBody& use) {
  HcclRootInfo root;
  EXPECT_OK(HcclGetRootInfo(&root));
  const auto body = [&](int rank) {
    setenv("TUTTI_HOST", rank == 1 ? "west" : "east", 1);
    HcclComm comm = nullptr;
    ASSERT_OK(HcclCommInitRootInfo(size, &root, rank, &comm));
    use(Rig(comm));
    EXPECT_OK(HcclCommDestroy(comm));
  };
  return standard_error_of([&] { on_ranks(size, Mode::processes, body); });
}

}  // namespace tutti::test
