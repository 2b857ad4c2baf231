// The C layer, to which every primitive of the CCU language forwards.

#include <ccu/ccu_primitives_impl.h>

#include "ccu/recorder.hpp"

using namespace tutti::cann;
using namespace tutti::cann::ccu;
using tutti::program::Arithmetic;

namespace {

void check_index(uint32_t index, const char* what) {
  if (index < kChannelRow) return;
  fail_argument("a channel's {} are numbered 0 to {}, so there is no {}.", what, kChannelRow - 1,
                index);
}

Flag notify_flag(const Channel& channel, uint32_t index, uint16_t mask, bool waits) {
  check_index(index, "notify words");
  return {Flag::notify,
          {Channel::notify(waits ? channel.our_end : channel.their_end, index)},
          mask,
          channel.peer};
}

Flag tag_flag(Recorder& r, const char* tag, uint16_t mask) {
  if (tag == nullptr) fail_null("notifyTag");
  return {Flag::tag, {r.instance().word_of_tag(tag)}, mask};
}

void check_may_record(const Recorder& r) {
  if (r.in_loop()) fail_with(CCU_E_NOT_SUPPORT, "a Loop's body cannot record an event.");
}

MoveWords move_words(const Recorder& r, bool stores, Number address, uint64_t first,
                     uint32_t count) {
  if (count == 0) fail_argument("num is zero.");
  MoveWords move{stores, address};
  for (uint32_t i = 0; i < count; ++i) move.registers.push_back(r.register_of(first + i));
  return move;
}

[[noreturn]] void unsupported(Recorder& r, const Site& site, const std::string& what) {
  throw r.refuse(CCU_E_NOT_SUPPORT, fmt::format("{}: {}", describe(site), what));
}

tutti_dtype dtype_of(Recorder& r, HcclDataType type, const Site& site) {
  switch (type) {
      // clang-format off
    case HCCL_DATA_TYPE_INT8:  return TUTTI_INT8;
    case HCCL_DATA_TYPE_UINT8: return TUTTI_UINT8;
    case HCCL_DATA_TYPE_INT16: return TUTTI_INT16;
    case HCCL_DATA_TYPE_INT32: return TUTTI_INT32;
    case HCCL_DATA_TYPE_FP16:  return TUTTI_FLOAT16;
    case HCCL_DATA_TYPE_BFP16: return TUTTI_BFLOAT16;
    case HCCL_DATA_TYPE_FP32:  return TUTTI_FLOAT32;
      // clang-format on
    default:
      unsupported(
          r, site,
          fmt::format(
              "kernels reduce INT8, UINT8, INT16, INT32, FP16, BFP16 and FP32, not type {}.",
              static_cast<int>(type)));
  }
}

Arithmetic arithmetic_of(Recorder& r, HcclDataType type, HcclReduceOp op, const Site& site) {
  const tutti_dtype dtype = dtype_of(r, type, site);
  if (op == HCCL_REDUCE_SUM) return {dtype, TUTTI_SUM};
  if (op == HCCL_REDUCE_MAX) return {dtype, TUTTI_MAX};
  if (op == HCCL_REDUCE_MIN) return {dtype, TUTTI_MIN};
  unsupported(r, site,
              fmt::format("kernels reduce by SUM, MAX and MIN, not by operation {}.",
                          static_cast<int>(op)));
}

bool is_wider(tutti_dtype wide, tutti_dtype narrow) {
  const bool from_float = narrow == TUTTI_FLOAT16 || narrow == TUTTI_BFLOAT16;
  return tutti_dtype_size(wide) > tutti_dtype_size(narrow) &&
         (!from_float || wide == TUTTI_FLOAT32);
}

End local_end(Recorder& r, CcuLocalAddrHandle pair, const Site& site) {
  return r.memory_of(pair, r.instance().rank(), site);
}

End remote_end(Recorder& r, ChannelHandle channel, CcuRemoteAddrHandle pair, const Site& site) {
  return r.memory_of(pair, r.channel_of(channel).peer, site);
}

}  // namespace

CcuResult CcuVariableCreateByChannel(ChannelHandle channel, uint32_t index,
                                     CcuVariableHandle* handle) {
  return primitive([&](Recorder& r, const Site& /*site*/) {
    required(handle, "the place for the handle");
    const uint64_t end = r.channel_of(channel, CCU_E_PTR).our_end;
    check_index(index, "variables");
    *handle = r.bind_register(Channel::variable(end, index));
  });
}

CcuResult CcuEventRecord(CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    check_may_record(r);
    r.add({Signal{false, r.flag_of(event, mask, false)}, site});
  });
}

CcuResult CcuEventWait(CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Signal{true, r.flag_of(event, mask, true)}, site});
  });
}

CcuResult CcuLocalNotifyRecord(const char* notifyTag, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    check_may_record(r);
    r.add({Signal{false, tag_flag(r, notifyTag, mask)}, site});
  });
}

CcuResult CcuLocalNotifyWait(const char* notifyTag, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Signal{true, tag_flag(r, notifyTag, mask)}, site});
  });
}

CcuResult CcuNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Signal{false, notify_flag(r.channel_of(channel), remoteNotifyIdx, mask, false)}, site});
  });
}

CcuResult CcuNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Signal{true, notify_flag(r.channel_of(channel), localNotifyIdx, mask, true)}, site});
  });
}

CcuResult CcuWriteVariableWithNotify(ChannelHandle channel, CcuVariableHandle var,
                                     uint32_t remoteVarIdx, uint32_t remoteNotifyIdx,
                                     uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    const Channel ends = r.channel_of(channel);
    const Flag flag = notify_flag(ends, remoteNotifyIdx, mask, false);
    check_index(remoteVarIdx, "variables");
    r.add({WriteVariable{ends.peer, Channel::variable(ends.their_end, remoteVarIdx),
                         r.register_of(var)},
           site});
    r.add({Signal{false, flag}, site});
  });
}

CcuResult CcuLoadArg(CcuVariableHandle var, uint32_t argId) {
  return primitive(
      [&](Recorder& r, const Site& site) { r.load_argument(r.register_of(var), argId, site); });
}

CcuResult CcuLoadVar(uint64_t addr, CcuVariableHandle first, uint32_t num) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({move_words(r, false, {addr, true}, first, num), site});
  });
}

CcuResult CcuStoreVar(uint64_t addr, CcuVariableHandle first, uint32_t num) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({move_words(r, true, {addr, true}, first, num), site});
  });
}

CcuResult CcuLoadVarFromVarAddr(CcuVariableHandle addrVar, CcuVariableHandle first, uint32_t num) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({move_words(r, false, {r.register_of(addrVar)}, first, num), site});
  });
}

CcuResult CcuStoreVarToVarAddr(CcuVariableHandle addrVar, CcuVariableHandle first, uint32_t num) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({move_words(r, true, {r.register_of(addrVar)}, first, num), site});
  });
}

CcuResult CcuLocalCopyMemToMem(CcuLocalAddrHandle dst, CcuLocalAddrHandle src,
                               CcuVariableHandle len, CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{local_end(r, dst, site), local_end(r, src, site), r.register_of(len),
                    std::nullopt, r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuLocalCopyMemToBuffer(CcuBufferHandle dst, CcuLocalAddrHandle src,
                                  CcuVariableHandle len, CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{r.buffer_of(dst), local_end(r, src, site), r.register_of(len), std::nullopt,
                    r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuLocalCopyBufferToMem(CcuLocalAddrHandle dst, CcuBufferHandle src,
                                  CcuVariableHandle len, CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{local_end(r, dst, site), r.buffer_of(src), r.register_of(len), std::nullopt,
                    r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuLocalMemReduce(CcuLocalAddrHandle dst, CcuLocalAddrHandle src, CcuVariableHandle len,
                            HcclDataType dataType, HcclReduceOp opType, CcuEventHandle event,
                            uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{local_end(r, dst, site), local_end(r, src, site), r.register_of(len),
                    arithmetic_of(r, dataType, opType, site), r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuLocalBufferReduce(CcuBufferHandle* buffers, uint32_t count, HcclDataType dataType,
                               HcclDataType outputDataType, HcclReduceOp opType,
                               CcuVariableHandle len, CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    if (buffers == nullptr || count == 0) fail_argument("LocalReduce has no buffers.");
    if (count > kMostBuffersToCombine) {
      fail_argument("LocalReduce combines at most {} buffers, not {}.", kMostBuffersToCombine,
                    count);
    }
    const tutti_dtype input = dtype_of(r, dataType, site);
    const Arithmetic arithmetic = arithmetic_of(r, outputDataType, opType, site);
    if (arithmetic.dtype != input &&
        (arithmetic.op != TUTTI_SUM || !is_wider(arithmetic.dtype, input))) {
      unsupported(r, site, "outputDataType must be dataType or, for a sum, a wider type.");
    }
    CombineBuffers combine{
        {}, input, arithmetic, r.register_of(len), r.flag_of(event, mask, false)};
    bool consecutive = count > 1;
    for (uint32_t i = 0; i < count; ++i) {
      combine.buffers.push_back(r.buffer_of(buffers[i]));
      consecutive &= buffers[i] == buffers[0] + i;
    }
    if (!consecutive) r.slip("LocalReduce needs two or more consecutive buffers.", site);
    r.add({std::move(combine), site});
  });
}

CcuResult CcuReadMemToMem(ChannelHandle channel, CcuLocalAddrHandle local,
                          CcuRemoteAddrHandle remote, CcuVariableHandle len, CcuEventHandle event,
                          uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{local_end(r, local, site), remote_end(r, channel, remote, site),
                    r.register_of(len), std::nullopt, r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuReadMemToBuffer(ChannelHandle channel, CcuBufferHandle local,
                             CcuRemoteAddrHandle remote, CcuVariableHandle len,
                             CcuEventHandle event, uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{r.buffer_of(local), remote_end(r, channel, remote, site), r.register_of(len),
                    std::nullopt, r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuReadMemToMemReduce(ChannelHandle channel, CcuLocalAddrHandle local,
                                CcuRemoteAddrHandle remote, CcuVariableHandle len,
                                HcclDataType dataType, HcclReduceOp opType, CcuEventHandle event,
                                uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{local_end(r, local, site), remote_end(r, channel, remote, site),
                    r.register_of(len), arithmetic_of(r, dataType, opType, site),
                    r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuWriteMemToMem(ChannelHandle channel, CcuRemoteAddrHandle remote,
                           CcuLocalAddrHandle local, CcuVariableHandle len, CcuEventHandle event,
                           uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{remote_end(r, channel, remote, site), local_end(r, local, site),
                    r.register_of(len), std::nullopt, r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuWriteBufferToMem(ChannelHandle channel, CcuRemoteAddrHandle remote,
                              CcuBufferHandle local, CcuVariableHandle len, CcuEventHandle event,
                              uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{remote_end(r, channel, remote, site), r.buffer_of(local), r.register_of(len),
                    std::nullopt, r.flag_of(event, mask, false)},
           site});
  });
}

CcuResult CcuWriteMemToMemReduce(ChannelHandle channel, CcuRemoteAddrHandle remote,
                                 CcuLocalAddrHandle local, CcuVariableHandle len,
                                 HcclDataType dataType, HcclReduceOp opType, CcuEventHandle event,
                                 uint16_t mask) {
  return primitive([&](Recorder& r, const Site& site) {
    r.add({Transfer{remote_end(r, channel, remote, site), local_end(r, local, site),
                    r.register_of(len), arithmetic_of(r, dataType, opType, site),
                    r.flag_of(event, mask, false)},
           site});
  });
}
