// The CCU kernel language. A kernel runs once, when it is registered: operators and primitives
// record instructions and move no data. Their results concern only that recording.
#pragma once

#include <ccu/ccu_control_flow_macro.h>
#include <ccu/ccu_primitives_impl.h>

#include <ccu/ccu_array.hpp>
#include <ccu/ccu_local_addr.hpp>
#include <ccu/ccu_loop.hpp>
#include <ccu/ccu_remote_addr.hpp>
#include <type_traits>

namespace AscendC {
namespace ccu {
namespace detail {
/// Whether the first `count` of an Array's Variables exist, and are still consecutive.
TUTTI_CANN_API CcuResult check_array(const Variable* first, uint32_t size, uint32_t count);
}  // namespace detail

/// This end's variable, which the peer writes.
template <typename T>
T GetResByChannel(ChannelHandle channel, uint32_t index) {
  static_assert(std::is_same<T, Variable>::value, "a channel's only resources are Variables");
  T variable{detail::NoAllocTag{}};
  CCU_THROW_IF_FAILED(CcuVariableCreateByChannel(channel, index, &variable.handle),
                      detail::last_refusal());
  return variable;
}

// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are published.

// Flags are bits, not counters. A wait blocks until all of `mask` is set, and clears just that.

inline CcuResult EventRecord(Event e, uint16_t mask = 1) {
  const detail::Call call(e);
  return CcuEventRecord(e.handle, mask);
}
inline CcuResult EventWait(Event e, uint16_t mask = 1) {
  const detail::Call call(e);
  return CcuEventWait(e.handle, mask);
}
/// Equal tags are one event in all of this rank's kernels on a communicator.
inline CcuResult EventRecord(const char* notifyTag, uint16_t mask = detail::first_bit()) {
  const detail::Call call;
  return CcuLocalNotifyRecord(notifyTag, mask);
}
inline CcuResult EventWait(const char* notifyTag, uint16_t mask = detail::first_bit()) {
  const detail::Call call;
  return CcuLocalNotifyWait(notifyTag, mask);
}
inline CcuResult NotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx,
                              uint16_t mask = detail::first_bit()) {
  const detail::Call call;
  return CcuNotifyRecord(channel, remoteNotifyIdx, mask);
}
inline CcuResult NotifyWait(ChannelHandle channel, uint32_t localNotifyIdx,
                            uint16_t mask = detail::first_bit()) {
  const detail::Call call;
  return CcuNotifyWait(channel, localNotifyIdx, mask);
}
inline CcuResult WriteVariableWithNotify(ChannelHandle channel, Variable var, uint32_t remoteVarIdx,
                                         uint32_t remoteNotifyIdx, uint16_t mask = 1) {
  const detail::Call call(var);
  return CcuWriteVariableWithNotify(channel, var.handle, remoteVarIdx, remoteNotifyIdx, mask);
}

// Scalars

/// Takes effect when the kernel starts, wherever it is written.
inline CcuResult LoadArg(Variable v, uint32_t argId) {
  const detail::Call call(v);
  return CcuLoadArg(v.handle, argId);
}
inline CcuResult Load(uint64_t addr, Variable v) {
  const detail::Call call(v);
  return CcuLoadVar(addr, v.handle, 1);
}
inline CcuResult Load(uint64_t addr, Array<Variable>& vArr, uint32_t num) {
  const detail::Call call;
  const CcuResult checked = detail::check_array(vArr.data(), vArr.size(), num);
  return checked != CCU_SUCCESS ? checked : CcuLoadVar(addr, vArr[0].handle, num);
}
inline CcuResult Load(Variable addrVar, Variable v) {
  const detail::Call call(v);
  return CcuLoadVarFromVarAddr(addrVar.handle, v.handle, 1);
}
inline CcuResult Load(Variable addrVar, Array<Variable>& vArr, uint32_t num) {
  const detail::Call call(addrVar);
  const CcuResult checked = detail::check_array(vArr.data(), vArr.size(), num);
  return checked != CCU_SUCCESS ? checked
                                : CcuLoadVarFromVarAddr(addrVar.handle, vArr[0].handle, num);
}
inline CcuResult Store(uint64_t addr, Variable v) {
  const detail::Call call(v);
  return CcuStoreVar(addr, v.handle, 1);
}
inline CcuResult Store(uint64_t addr, Array<Variable>& vArr, uint32_t num) {
  const detail::Call call;
  const CcuResult checked = detail::check_array(vArr.data(), vArr.size(), num);
  return checked != CCU_SUCCESS ? checked : CcuStoreVar(addr, vArr[0].handle, num);
}
inline CcuResult Store(Variable addrVar, Variable v) {
  const detail::Call call(v);
  return CcuStoreVarToVarAddr(addrVar.handle, v.handle, 1);
}
inline CcuResult Store(Variable addrVar, Array<Variable>& vArr, uint32_t num) {
  const detail::Call call(addrVar);
  const CcuResult checked = detail::check_array(vArr.data(), vArr.size(), num);
  return checked != CCU_SUCCESS ? checked
                                : CcuStoreVarToVarAddr(addrVar.handle, vArr[0].handle, num);
}

// Transfers name the destination first, and count bytes. Each may finish at any later time, and
// then sets `mask` in `event`. The peer is not told.

inline CcuResult LocalCopy(LocalAddr dst, LocalAddr src, Variable len, Event event,
                           uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuLocalCopyMemToMem(detail::handle_of(dst), detail::handle_of(src), len.handle,
                              event.handle, mask);
}
inline CcuResult LocalCopy(CcuBuffer dst, LocalAddr src, Variable len, Event event,
                           uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuLocalCopyMemToBuffer(dst.handle, detail::handle_of(src), len.handle, event.handle,
                                 mask);
}
inline CcuResult LocalCopy(LocalAddr dst, CcuBuffer src, Variable len, Event event,
                           uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuLocalCopyBufferToMem(detail::handle_of(dst), src.handle, len.handle, event.handle,
                                 mask);
}
inline CcuResult LocalReduce(LocalAddr dst, LocalAddr src, Variable len, HcclDataType dataType,
                             HcclReduceOp opType, Event event, uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuLocalMemReduce(detail::handle_of(dst), detail::handle_of(src), len.handle, dataType,
                           opType, event.handle, mask);
}
/// Combines 2 to 8 consecutive buffers, in order, into the first. A wider result runs on into
/// those that follow it.
inline CcuResult LocalReduce(CcuBuffer* buffers, uint32_t count, HcclDataType dataType,
                             HcclDataType outputDataType, HcclReduceOp opType, Variable len,
                             Event event, uint16_t mask = 1) {
  constexpr uint32_t kMost = 8;
  const detail::Call call(event);
  CcuBufferHandle handles[kMost] = {};
  for (uint32_t i = 0; buffers != nullptr && count <= kMost && i < count; ++i)
    handles[i] = buffers[i].handle;
  const CcuResult result =
      CcuLocalBufferReduce(buffers != nullptr ? handles : nullptr, count, dataType, outputDataType,
                           opType, len.handle, event.handle, mask);
  if (buffers != nullptr && count > kMost) CCU_THROW_IF_FAILED(result, detail::last_refusal());
  return result;
}
inline CcuResult Read(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len,
                      Event event, uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuReadMemToMem(ch, detail::handle_of(local), detail::handle_of(remote), len.handle,
                         event.handle, mask);
}
inline CcuResult Read(ChannelHandle ch, CcuBuffer local, RemoteAddr remote, Variable len,
                      Event event, uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuReadMemToBuffer(ch, local.handle, detail::handle_of(remote), len.handle, event.handle,
                            mask);
}
inline CcuResult ReadReduce(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len,
                            HcclDataType dataType, HcclReduceOp opType, Event event,
                            uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuReadMemToMemReduce(ch, detail::handle_of(local), detail::handle_of(remote), len.handle,
                               dataType, opType, event.handle, mask);
}
inline CcuResult Write(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len,
                       Event event, uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuWriteMemToMem(ch, detail::handle_of(remote), detail::handle_of(local), len.handle,
                          event.handle, mask);
}
inline CcuResult Write(ChannelHandle ch, RemoteAddr remote, CcuBuffer local, Variable len,
                       Event event, uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuWriteBufferToMem(ch, detail::handle_of(remote), local.handle, len.handle, event.handle,
                             mask);
}
inline CcuResult WriteReduce(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len,
                             HcclDataType dataType, HcclReduceOp opType, Event event,
                             uint16_t mask = 1) {
  const detail::Call call(event);
  return CcuWriteMemToMemReduce(ch, detail::handle_of(remote), detail::handle_of(local), len.handle,
                                dataType, opType, event.handle, mask);
}

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace ccu
}  // namespace AscendC
