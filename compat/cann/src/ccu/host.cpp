// The host's entry points: threads, channels, tokens, and registering and launching kernels.

#include <ccu/ccu_launch.h>
#include <ccu/ccu_res.h>
#include <hccl/hccl_ccu_res.h>
#include <hccl/hccl_channel.h>

#include <algorithm>
#include <cstring>

#include "ccu/recorder.hpp"
#include "ccu/token.hpp"

using namespace tutti::cann;
using namespace tutti::cann::ccu;

namespace {

void check_engine(CommEngine engine) {
  if (engine != COMM_ENGINE_CCU) fail_unsupported("that engine", "Pass COMM_ENGINE_CCU.");
}

void check_die(uint32_t die) {
  if (die != 0) fail_argument("dieId is {}, but the one die is number 0.", die);
}

std::shared_ptr<Instance> behind(uint64_t handle, Instance::Kind kind, const char* what) {
  if (handle == 0) fail_argument("the handle of the {} is zero.", what);
  std::shared_ptr<Instance> instance = Instance::behind(handle, kind);
  if (!instance) fail_with(CCU_E_PTR, "{:#x} is no {} of a live communicator.", handle, what);
  return instance;
}

std::shared_ptr<Instance> instance_of(CcuInsHandle handle) {
  return behind(handle, Instance::itself, "CCU instance");
}

CcuResult reserve(CcuInsHandle instance, Instance::Kind kind, uint8_t die, uint32_t count,
                  uint64_t* handle) {
  return hcomm([&] {
    required(handle, "the place for the handle");
    check_die(die);
    if (count == 0) fail_argument("num is zero.");
    *handle = instance_of(instance)->reserve(kind, count);
  });
}

/// It remembers who got which token, for the checks.
class Tokens {
 public:
  uint64_t issue(void* address, size_t bytes) {
    const Device* device = &Device::current();
    const std::string text =
        fmt::format("{} {} {} {}", secret_, static_cast<const void*>(device), address, bytes);
    const uint64_t value =
        token::kMark << token::kMarkShift | (std::hash<std::string>()(text) & token::kNameMask);
    const std::lock_guard lock(mutex_);
    // One that is forgotten goes unstamped, and passes for any rank's.
    if (issued_.size() == kMostRemembered) issued_.clear();
    issued_[value] = {device, address, bytes};
    return value;
  }

  /// Any other word stays as it is.
  uint64_t stamped(uint64_t word, const Instance& instance) {
    if (word >> token::kMarkShift != token::kMark) return word;
    const std::lock_guard lock(mutex_);
    const auto found = issued_.find(word);
    if (found == issued_.end()) return word;
    const auto& [device, address, bytes] = found->second;
    if (tutti_register(address, bytes) != TUTTI_OK) return word | token::kStale;
    return instance.is_alone_on(device) ? word | token::stamp_of(instance.rank()) : word;
  }

 private:
  static constexpr size_t kMostRemembered = 1 << 16;

  struct Issued {
    const Device* device;
    void* address;
    size_t bytes;
  };

  std::string secret_ = name_of(fresh_id());
  std::mutex mutex_;
  std::unordered_map<uint64_t, Issued> issued_;
};

Kernel record(Instance& instance, const void* function, const void* argument) {
  // A kernel that takes nothing ignores the argument, in every ABI of Linux.
  const auto kernel = reinterpret_cast<CcuResult (*)(CcuKernelArg)>(const_cast<void*>(function));
  Recorder recorder(instance);
  CcuResult result = CCU_E_INTERNAL;
  std::string why;
  try {
    result = kernel(const_cast<void*>(argument));
    why = fmt::format("it returned {}. {}", static_cast<int>(result), recorder.last_error());
  } catch (const std::exception& error) {
    why = error.what();
  } catch (...) {
    why = "it threw an exception.";
  }
  if (result == CCU_SUCCESS) return recorder.finish();
  if (const std::optional<Failure>& refusal = recorder.refusal()) throw Failure(*refusal);
  fail_with(result, "{}", why);
}

Launchable compile(Instance& instance, const Kernel& kernel, const std::string& name) {
  const tutti::program::Spec spec{.name = name,
                                  .kind = TUTTI_KERNEL,
                                  .ranks = instance.size(),
                                  .arguments = kernel.argument_count,
                                  .only_rank = instance.rank()};
  // The recorder has refused all else, so what fails is a program that is too large.
  const auto write = [&](bool checked) {
    tutti_program* made = nullptr;
    tutti::program::record(
        spec, [&](auto& builder) { replay(kernel, instance, builder, checked); }, &made);
    return Owned<tutti_program, tutti_program_destroy>(made);
  };
  const auto program = write(instance.checks() == Checks::gathered);
  if (!program) fail_with(CCU_E_UNAVAIL, "{}", tutti_last_error());
  const auto model = instance.checks() == Checks::aside ? write(true) : nullptr;
  size_t number = 0;
  check(tutti_kernel_checker_add(instance.checker(), program.get(), model.get(), &number));
  return {number, name, kernel.argument_count};
}

}  // namespace

HcclResult HcclThreadAcquireWithStream(HcclComm comm, CommEngine engine, aclrtStream stream,
                                       uint32_t /*notifyNum*/, ThreadHandle* thread) {
  return hccl([&] {
    required(thread, "the place for the thread");
    check_engine(engine);
    *thread = Instance::of(comm)->acquire_thread(Stream::of(stream));
  });
}

HcclResult HcclRankGraphGetLayers(HcclComm comm, uint32_t** layers, uint32_t* count) {
  return hccl([&] {
    required(count, "count");
    std::vector<uint32_t>& known = Instance::of(comm)->layers();
    required(layers, "layers") = known.data();
    *count = static_cast<uint32_t>(known.size());
  });
}

HcclResult HcclRankGraphGetLinks(HcclComm comm, uint32_t netLayer, uint32_t srcRank,
                                 uint32_t dstRank, CommLink** links, uint32_t* linkNum) {
  return hccl([&] {
    required(links, "links");
    required(linkNum, "linkNum");
    const std::shared_ptr<Instance> instance = Instance::of(comm);
    if (std::max(srcRank, dstRank) >= static_cast<uint32_t>(instance->size())) {
      fail_argument("there is no rank {} of {}.", std::max(srcRank, dstRank), instance->size());
    }
    if (netLayer > 1) fail_argument("netLayer is {}, but must be 0 or 1.", netLayer);
    *links = instance->link(netLayer, srcRank, dstRank);
    *linkNum = *links != nullptr ? 1 : 0;
  });
}

HcclResult HcclChannelDescInit(HcclChannelDesc* descs, uint32_t descNum) {
  return hccl([&] {
    const HcclChannelDesc blank{.remoteRank = UINT32_MAX, .channelProtocol = COMM_PROTOCOL_UB_CTP};
    if (descNum != 0) std::fill_n(&required(descs, "the list of descriptors"), descNum, blank);
  });
}

HcclResult HcclChannelAcquire(HcclComm comm, CommEngine engine, const HcclChannelDesc* descs,
                              uint32_t channelNum, ChannelHandle* channels) {
  return hccl([&] {
    const std::shared_ptr<Instance> instance = Instance::of(comm);
    check_engine(engine);
    if (channelNum == 0) return;
    required(channels, "the place for the channels");
    std::map<uint32_t, uint32_t> named;
    std::vector<ChannelHandle> acquired;
    for (const HcclChannelDesc& desc :
         std::span(&required(descs, "the list of descriptors"), channelNum)) {
      acquired.push_back(instance->acquire_channel(desc.remoteRank, named[desc.remoteRank]++));
    }
    std::ranges::copy(acquired, channels);
  });
}

HcclResult HcclCommQueryCcuIns(HcclComm comm, CcuInsHandle* instance, uint32_t* insNum) {
  return hccl([&] {
    required(insNum, "insNum");
    required(instance, "the place for the instance") = Instance::of(comm)->handle();
    *insNum = 1;
  });
}

CcuResult HcommCcuVariableAlloc(CcuInsHandle instance, uint8_t dieId, uint32_t num,
                                CcuVariableHandle* handle) {
  return reserve(instance, Instance::variables, dieId, num, handle);
}

CcuResult HcommCcuEventAlloc(CcuInsHandle instance, uint8_t dieId, uint32_t num,
                             CcuEventHandle* handle) {
  return reserve(instance, Instance::events, dieId, num, handle);
}

CcuResult HcommCcuGetMemToken(uint64_t srcVa, uint64_t size, uint64_t* tokenInfo) {
  return hcomm([&] {
    required(tokenInfo, "tokenInfo");
    if (srcVa == 0 || size == 0)
      fail_argument("a token needs an address and a size that are not zero.");
    void* address = reinterpret_cast<void*>(srcVa);
    if (tutti_register(address, size) != TUTTI_OK)
      fail_with(CCU_E_RUNTIME, "{}", tutti_last_error());
    *tokenInfo = per_process<Tokens>().issue(address, size);
  });
}

CcuResult HcommCcuKernelRegisterStart(CcuInsHandle instance) {
  return hcomm([&] { instance_of(instance)->start_registration(); });
}

CcuResult HcommCcuKernelRegister(CcuInsHandle instance, uint32_t dieId, const char* kernelFuncName,
                                 const void* kernelFunc, const void** kernelArgs, uint32_t argNum,
                                 CcuKernelHandle* kernel) {
  return hcomm([&] {
    const std::string name = &required(kernelFuncName, "kernelFuncName");
    required(kernel, "the place for the kernel");
    if (kernelFunc == nullptr) fail_null("kernelFunc");
    if (argNum > 1) fail_argument("argNum is {}, but a kernel takes one argument or none.", argNum);
    const void* argument = argNum == 1 ? required(kernelArgs, "kernelArgs") : nullptr;
    if (argNum == 1 && argument == nullptr) fail_null("kernelArgs[0]");
    check_die(dieId);
    const std::shared_ptr<Instance> owner = instance_of(instance);
    owner->check_registering();
    try {
      *kernel = owner->add_kernel(compile(*owner, record(*owner, kernelFunc, argument), name));
    } catch (const Failure& failure) {
      fail_with(ccu_code(failure), "kernel \"{}\": {}", name, failure.what());
    }
  });
}

CcuResult HcommCcuKernelRegisterEnd(CcuInsHandle instance) {
  return hcomm([&] { instance_of(instance)->end_registration(); });
}

CcuResult HcommCcuKernelLaunch(ThreadHandle thread, CcuKernelHandle kernel, const void* taskArgs,
                               uint32_t argNum) {
  return hcomm([&] {
    if (thread == 0) fail_argument("the handle of the thread is zero.");
    const std::shared_ptr<Instance> owner = behind(kernel, Instance::kernel, "kernel");
    const Launchable& launchable = owner->kernel_of(kernel);
    const std::shared_ptr<Instance> threads_owner = behind(thread, Instance::thread, "thread");
    const std::shared_ptr<Stream> stream = threads_owner->stream_of(thread);
    if (!stream) fail_with(CCU_E_PTR, "the thread's stream has been destroyed.");
    if (argNum != launchable.arguments) {
      fail_with(CCU_E_INTERNAL, "kernel \"{}\" takes {} arguments, not {}.", launchable.name,
                launchable.arguments, argNum);
    }
    if (argNum != 0 && taskArgs == nullptr) fail_null("taskArgs");
    // The check must know of every stream that may launch.
    if (threads_owner != owner) owner->acquire_thread(stream);
    // The given arguments, and then the same with their tokens stamped.
    std::vector<uint64_t> arguments(2 * size_t{argNum});
    if (argNum != 0) std::memcpy(arguments.data(), taskArgs, argNum * kWordBytes);
    for (uint32_t i = 0; i < argNum; ++i) {
      arguments[argNum + i] = owner->checks() == Checks::none
                                  ? arguments[i]
                                  : per_process<Tokens>().stamped(arguments[i], *owner);
    }
    stream->run([owner, number = launchable.number, arguments = std::move(arguments)] {
      const uint64_t* stamped = arguments.data() + arguments.size() / 2;
      const uint64_t* given = owner->checks() == Checks::gathered ? stamped : arguments.data();
      check(tutti_kernel_checker_run(owner->checker(), number, given, stamped));
    });
  });
}
