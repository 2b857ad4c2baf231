// Registers and runs lambdas as CCU kernels.
#pragma once

#include <ccu/mesh.hpp>
#include <functional>

#include "cann/fixtures.hpp"

namespace tutti::test {

using example::address_of;
using example::token_for;
using Words = std::vector<uint64_t>;

struct Rig : example::Mesh {
  using Body = std::function<void()>;

  explicit Rig(HcclComm joined, aclrtStream stream = nullptr)
      : Mesh(joined, stream), comm(joined) {}

  ChannelHandle next() const { return channels[(rank + 1) % size]; }

  CcuResult try_add(const Body& body, CcuKernelHandle* handle) const {
    CcuResult (*function)(CcuKernelArg) = [](CcuKernelArg argument) {
      (*static_cast<const Body*>(argument))();
      return CCU_SUCCESS;
    };
    const void* argument = &body;
    EXPECT_OK(HcommCcuKernelRegisterStart(instance));
    const CcuResult result = HcommCcuKernelRegister(
        instance, 0, "test", reinterpret_cast<void*>(function), &argument, 1, handle);
    EXPECT_OK(HcommCcuKernelRegisterEnd(instance));
    return result;
  }
  CcuResult try_add(const Body& body) const {
    CcuKernelHandle handle = 0;
    return try_add(body, &handle);
  }
  CcuKernelHandle kernel(const Body& body) const {
    CcuKernelHandle handle = 0;
    EXPECT_OK(try_add(body, &handle));
    return handle;
  }

  /// Launches and synchronises. Returns the error's message, or nothing.
  std::string attempt(CcuKernelHandle handle, const Words& arguments = {}) const {
    const bool passed =
        HcommCcuKernelLaunch(thread, handle, arguments.data(), arguments.size()) == CCU_SUCCESS &&
        aclrtSynchronizeStream(nullptr) == ACL_SUCCESS;
    return passed ? "" : aclGetRecentErrMsg();
  }
  void run(CcuKernelHandle handle, const Words& arguments = {}) const {
    EXPECT_EQ(attempt(handle, arguments), "");
  }
  void run(const Body& body, const Words& arguments = {}) const { run(kernel(body), arguments); }

  HcclComm comm;
};

enum class Check : uint8_t { off, by_default, gathered, strict };

inline void choose(Check check) {
  unsetenv("TUTTI_CHECK");
  if (check == Check::off) setenv("TUTTI_CHECK", "0", 1);
  if (check == Check::gathered) setenv("TUTTI_CHECK", "1", 1);
  setenv("TUTTI_STRICT", check == Check::strict ? "1" : "0", 1);
  setenv("TUTTI_TIMEOUT", "60", 1);
}

/// A kernel that the check can neither pass nor fault runs too, and only this tells.
inline std::string standard_error_of(const Rig::Body& body) {
  ::testing::internal::CaptureStderr();
  body();
  return ::testing::internal::GetCapturedStderr();
}

inline void on_rigs(int size, Mode mode, Check check, const std::function<void(const Rig&)>& body) {
  choose(check);
  on_hccl_ranks(size, mode, [&](int, HcclComm comm) { body(Rig(comm)); });
  choose(Check::by_default);
}

inline void on_one_rig(const std::function<void(const Rig&)>& body) {
  on_rigs(1, Mode::processes, Check::off, body);
}

// In kernels.

inline AscendC::ccu::Variable constant(uint64_t value) {
  AscendC::ccu::Variable variable;
  variable = value;
  return variable;
}

inline AscendC::ccu::Variable argument(uint32_t id) {
  AscendC::ccu::Variable variable;
  EXPECT_OK(LoadArg(variable, id));
  return variable;
}

inline AscendC::ccu::LocalAddr local(const void* memory) {
  AscendC::ccu::LocalAddr pair;
  pair.addr = address_of(memory);
  pair.token = token_for(memory, 1);
  return pair;
}

/// Stores what a kernel puts into it, in order.
struct Results {
  void put(const AscendC::ccu::Variable& value) {
    EXPECT_OK(Store(address_of(&words[count++]), value));
  }
  Words read() const { return {words.begin(), words.begin() + count}; }

  Words words = Words(64);
  int count = 0;
};

constexpr uint64_t loop_word(uint64_t iterations, uint64_t step) { return step << 13 | iterations; }
constexpr uint64_t parallel_word(uint64_t loops, uint64_t first_cloned, uint64_t clones) {
  return clones << 55 | first_cloned << 48 | loops << 41;
}
constexpr uint64_t offset_word(uint64_t address, uint64_t buffer, uint64_t event) {
  return address << 21 | buffer << 10 | event;
}

}  // namespace tutti::test
