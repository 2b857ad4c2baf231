// The CCU kernel language. A kernel runs once, when it is registered: operators and primitives
// record instructions and move no data. Their results concern only that recording.
#pragma once

#include <ccu/ccu_control_flow_macro.h>
#include <hccl/hcomm_primitives.h>

#include <ccu/ccu_array.hpp>
#include <ccu/ccu_local_addr.hpp>
#include <ccu/ccu_loop.hpp>
#include <ccu/ccu_remote_addr.hpp>
#include <type_traits>

namespace AscendC {
namespace ccu {
namespace detail {
TUTTI_CANN_API uint64_t channel_variable(ChannelHandle channel, uint32_t index);
}

/// This end's variable, which the peer writes.
template <typename T>
T GetResByChannel(ChannelHandle channel, uint32_t index) {
  static_assert(std::is_same<T, Variable>::value, "a channel's only resources are Variables");
  return T(detail::Existing{detail::channel_variable(channel, index)});
}

#pragma GCC visibility push(default)

// Flags are bits, not counters. A wait blocks until all of `mask` is set, and clears just that.

CcuResult EventRecord(Event e, uint16_t mask = 1, detail::Site = {});
CcuResult EventWait(Event e, uint16_t mask = 1, detail::Site = {});
/// Equal tags are one event in all of this rank's kernels on a communicator.
CcuResult EventRecord(const char* notifyTag, uint16_t mask = 1, detail::Site = {});
CcuResult EventWait(const char* notifyTag, uint16_t mask = 1, detail::Site = {});
CcuResult NotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx, uint16_t mask = 1,
                       detail::Site = {});
CcuResult NotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint16_t mask = 1,
                     detail::Site = {});
CcuResult WriteVariableWithNotify(ChannelHandle channel, Variable var, uint32_t remoteVarIdx,
                                  uint32_t remoteNotifyIdx, uint16_t mask = 1, detail::Site = {});

// Scalars

/// Takes effect when the kernel starts, wherever it is written.
CcuResult LoadArg(Variable v, uint32_t argId, detail::Site = {});
CcuResult Load(uint64_t addr, Variable v, detail::Site = {});
CcuResult Load(uint64_t addr, Array<Variable>& vArr, uint32_t num, detail::Site = {});
CcuResult Load(Variable addrVar, Variable v, detail::Site = {});
CcuResult Load(Variable addrVar, Array<Variable>& vArr, uint32_t num, detail::Site = {});
CcuResult Store(uint64_t addr, Variable v, detail::Site = {});
CcuResult Store(uint64_t addr, Array<Variable>& vArr, uint32_t num, detail::Site = {});
CcuResult Store(Variable addrVar, Variable v, detail::Site = {});
CcuResult Store(Variable addrVar, Array<Variable>& vArr, uint32_t num, detail::Site = {});

// Transfers name the destination first, and count bytes. Each may finish at any later time, and
// then sets `mask` in `event`. The peer is not told.

CcuResult LocalCopy(LocalAddr dst, LocalAddr src, Variable len, Event event, uint16_t mask = 1,
                    detail::Site = {});
CcuResult LocalCopy(CcuBuffer dst, LocalAddr src, Variable len, Event event, uint16_t mask = 1,
                    detail::Site = {});
CcuResult LocalCopy(LocalAddr dst, CcuBuffer src, Variable len, Event event, uint16_t mask = 1,
                    detail::Site = {});
CcuResult LocalReduce(LocalAddr dst, LocalAddr src, Variable len, HcclDataType dataType,
                      HcclReduceOp opType, Event event, uint16_t mask = 1, detail::Site = {});
/// Combines 2 to 8 consecutive buffers, in order, into the first. A wider result runs on into
/// those that follow it.
CcuResult LocalReduce(CcuBuffer* buffers, uint32_t count, HcclDataType dataType,
                      HcclDataType outputDataType, HcclReduceOp opType, Variable len, Event event,
                      uint16_t mask = 1, detail::Site = {});
CcuResult Read(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len, Event event,
               uint16_t mask = 1, detail::Site = {});
CcuResult Read(ChannelHandle ch, CcuBuffer local, RemoteAddr remote, Variable len, Event event,
               uint16_t mask = 1, detail::Site = {});
CcuResult ReadReduce(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len,
                     HcclDataType dataType, HcclReduceOp opType, Event event, uint16_t mask = 1,
                     detail::Site = {});
CcuResult Write(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len, Event event,
                uint16_t mask = 1, detail::Site = {});
CcuResult Write(ChannelHandle ch, RemoteAddr remote, CcuBuffer local, Variable len, Event event,
                uint16_t mask = 1, detail::Site = {});
CcuResult WriteReduce(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len,
                      HcclDataType dataType, HcclReduceOp opType, Event event, uint16_t mask = 1,
                      detail::Site = {});

#pragma GCC visibility pop

}  // namespace ccu
}  // namespace AscendC
