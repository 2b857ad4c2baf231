// The entry points of the CCU language: objects, operators, control flow and primitives.

#include "ccu/recorder.hpp"

namespace AscendC::ccu {
namespace {

namespace tree = tutti::cann::ccu;
using detail::Site;
using tree::Channel;
using tree::Flag;
using tree::primitive;
using tree::Recorder;
using tree::throwing;
using tutti::cann::fail_argument;
using tutti::cann::fail_null;
using tutti::cann::fail_with;
using tutti::program::Arithmetic;

void check_index(uint32_t index, const char* what) {
  if (index < tree::kChannelRow) return;
  fail_argument("a channel's {} are numbered 0 to {}, so there is no {}.", what,
                tree::kChannelRow - 1, index);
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

CcuResult move_words(bool stores, const detail::Term& address, const Variable* first, uint32_t size,
                     uint32_t count) {
  return primitive(address.site, [&](Recorder& r) {
    if (count == 0 || count > size)
      fail_argument("num is {}, but must be from 1 to the Array's size, {}.", count, size);
    tree::MoveWords move{stores, r.number_of(address)};
    for (uint32_t i = 0; i < count; ++i) move.registers.push_back(r.register_of(first[i].handle));
    r.add({std::move(move), address.site});
  });
}

detail::Term at(uint64_t address, const Site& site) { return detail::Constant(address, site); }
detail::Term at(const Variable& address, const Site& site) {
  return detail::Object<Variable>(address, site);
}

struct Reduction {
  HcclDataType type;
  HcclReduceOp op;
};

[[noreturn]] void unsupported(Recorder& r, const Site& site, const std::string& what) {
  throw r.refuse(CCU_E_NOT_SUPPORT, fmt::format("{}: {}", tree::describe(site), what));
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

Arithmetic arithmetic_of(Recorder& r, const Reduction& reduction, const Site& site) {
  const tutti_dtype dtype = dtype_of(r, reduction.type, site);
  if (reduction.op == HCCL_REDUCE_SUM) return {dtype, TUTTI_SUM};
  if (reduction.op == HCCL_REDUCE_MAX) return {dtype, TUTTI_MAX};
  if (reduction.op == HCCL_REDUCE_MIN) return {dtype, TUTTI_MIN};
  unsupported(r, site,
              fmt::format("kernels reduce by SUM, MAX and MIN, not by operation {}.",
                          static_cast<int>(reduction.op)));
}

bool is_wider(tutti_dtype wide, tutti_dtype narrow) {
  const bool from_float = narrow == TUTTI_FLOAT16 || narrow == TUTTI_BFLOAT16;
  return tutti_dtype_size(wide) > tutti_dtype_size(narrow) &&
         (!from_float || wide == TUTTI_FLOAT32);
}

/// A RemoteAddr with the channel that says whose it is.
struct Far {
  ChannelHandle channel;
  const RemoteAddr& address;
};

tree::End end_of(Recorder& r, const CcuBuffer& buffer, const Site& /*site*/) {
  return r.buffer_of(buffer);
}
tree::End end_of(Recorder& r, const LocalAddr& local, const Site& site) {
  return r.memory_of(local, r.instance().rank(), site);
}
tree::End end_of(Recorder& r, const Far& far, const Site& site) {
  return r.memory_of(far.address, r.channel_of(far.channel).peer, site);
}

CcuResult transfer(const auto& to, const auto& from, const Variable& bytes, const Event& event,
                   uint16_t mask, const Site& site, std::optional<Reduction> reduction = {}) {
  return primitive(site, [&](Recorder& r) {
    std::optional<Arithmetic> arithmetic;
    if (reduction) arithmetic = arithmetic_of(r, *reduction, site);
    r.add({tree::Transfer{end_of(r, to, site), end_of(r, from, site), r.register_of(bytes.handle),
                          arithmetic, r.flag_of(event, mask, false)},
           site});
  });
}

}  // namespace

namespace detail {

uint64_t allocate(Pool pool, uint32_t count) {
  return throwing([&](Recorder& r) { return r.allocate(pool, count); });
}

uint64_t bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count) {
  return throwing([&](Recorder& r) { return r.bind(pool, reservation, first, count); });
}

uint64_t allocate_pair(uint64_t address, uint64_t token) {
  return throwing([&](Recorder& r) { return r.add_pair(address, token); });
}

uint64_t channel_variable(ChannelHandle channel, uint32_t index) {
  return throwing([&](Recorder& r) {
    const uint64_t end = r.channel_of(channel, CCU_E_PTR).our_end;
    check_index(index, "variables");
    return r.bind_register(Channel::variable(end, index));
  });
}

void assign(uint64_t to, const Term& from) {
  throwing([&](Recorder& r) {
    r.add({tree::Copy{r.register_of(to), r.number_of(from)}, from.site});
    if (!from.is_constant && from.value == to) {
      r.slip("a register is copied to itself. Is one side an alias of the other?", from.site);
    }
  });
}

void calculate(uint64_t to, Operator op, uint64_t left, const Term& right) {
  throwing([&](Recorder& r) {
    tree::Number operand = r.number_of(right);
    if (operand.is_constant && op <= Operator::multiply && operand.value > UINT16_MAX) {
      operand.value &= UINT16_MAX;
      r.slip(
          fmt::format(
              "the constant {} is cut to 16 bits, which leaves {}. Assign it to a Variable first.",
              right.value, operand.value),
          right.site);
    }
    r.add({tree::Calculate{r.register_of(to), op, r.register_of(left), operand}, right.site});
  });
}

size_t open_if(const CondExpr& condition, Site site) {
  return throwing([&](Recorder& r) { return r.open_if(condition, site); });
}

size_t open_else(Site site) {
  return throwing([&](Recorder& r) { return r.open_else(site); });
}

size_t open_while(const CondExpr& condition, Site site) {
  return throwing([&](Recorder& r) { return r.open_while(condition, site); });
}

size_t open_do(Site site) {
  return throwing([&](Recorder& r) { return r.open_do(site); });
}

size_t close(size_t block) {
  throwing([&](Recorder& r) { r.close(block); });
  return 0;
}

CcuResult call(const Function& function, const std::vector<Variable>& arguments) {
  return primitive(function.site, [&](Recorder& r) { r.call(function, arguments); });
}

}  // namespace detail

Loop::Loop(const CcuLoopConfig& config, const Func& body, Site site)
    : handle(throwing([&](Recorder& r) { return r.add_loop(config, body, site); })) {}

Loop::Loop(Variable& loopCfg, const Func& body, Site site)
    : handle(throwing(
          [&](Recorder& r) { return r.add_loop(r.register_of(loopCfg.handle), body, site); })) {}

LoopGroup::LoopGroup(const CcuLoopGroupConfig& config, uint32_t maxLoopNum,
                     const std::vector<Loop>& loops, Site site)
    : handle(throwing([&](Recorder& r) { return r.add_group(config, maxLoopNum, loops, site); })) {}

LoopGroup::LoopGroup(Variable& parallelCfg, Variable& offsetCfg, uint32_t maxLoopNum,
                     const std::vector<Loop>& loops, Site site)
    : handle(throwing([&](Recorder& r) {
        const tree::Group::Packed words{r.register_of(parallelCfg.handle),
                                        r.register_of(offsetCfg.handle)};
        return r.add_group(words, maxLoopNum, loops, site);
      })) {}

CcuResult EventRecord(Event e, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    check_may_record(r);
    r.add({tree::Signal{false, r.flag_of(e, mask, false)}, site});
  });
}

CcuResult EventWait(Event e, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    r.add({tree::Signal{true, r.flag_of(e, mask, true)}, site});
  });
}

CcuResult EventRecord(const char* notifyTag, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    check_may_record(r);
    r.add({tree::Signal{false, tag_flag(r, notifyTag, mask)}, site});
  });
}

CcuResult EventWait(const char* notifyTag, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    r.add({tree::Signal{true, tag_flag(r, notifyTag, mask)}, site});
  });
}

CcuResult NotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    r.add({tree::Signal{false, notify_flag(r.channel_of(channel), remoteNotifyIdx, mask, false)},
           site});
  });
}

CcuResult NotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    r.add(
        {tree::Signal{true, notify_flag(r.channel_of(channel), localNotifyIdx, mask, true)}, site});
  });
}

CcuResult WriteVariableWithNotify(ChannelHandle channel, Variable var, uint32_t remoteVarIdx,
                                  uint32_t remoteNotifyIdx, uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    const Channel ends = r.channel_of(channel);
    const Flag flag = notify_flag(ends, remoteNotifyIdx, mask, false);
    check_index(remoteVarIdx, "variables");
    r.add({tree::WriteVariable{ends.peer, Channel::variable(ends.their_end, remoteVarIdx),
                               r.register_of(var.handle)},
           site});
    r.add({tree::Signal{false, flag}, site});
  });
}

CcuResult LoadArg(Variable v, uint32_t argId, Site site) {
  return primitive(site,
                   [&](Recorder& r) { r.load_argument(r.register_of(v.handle), argId, site); });
}

CcuResult Load(uint64_t addr, Variable v, Site site) {
  return move_words(false, at(addr, site), &v, 1, 1);
}
CcuResult Load(uint64_t addr, Array<Variable>& vArr, uint32_t num, Site site) {
  return move_words(false, at(addr, site), vArr.data(), vArr.size(), num);
}
CcuResult Load(Variable addrVar, Variable v, Site site) {
  return move_words(false, at(addrVar, site), &v, 1, 1);
}
CcuResult Load(Variable addrVar, Array<Variable>& vArr, uint32_t num, Site site) {
  return move_words(false, at(addrVar, site), vArr.data(), vArr.size(), num);
}

CcuResult Store(uint64_t addr, Variable v, Site site) {
  return move_words(true, at(addr, site), &v, 1, 1);
}
CcuResult Store(uint64_t addr, Array<Variable>& vArr, uint32_t num, Site site) {
  return move_words(true, at(addr, site), vArr.data(), vArr.size(), num);
}
CcuResult Store(Variable addrVar, Variable v, Site site) {
  return move_words(true, at(addrVar, site), &v, 1, 1);
}
CcuResult Store(Variable addrVar, Array<Variable>& vArr, uint32_t num, Site site) {
  return move_words(true, at(addrVar, site), vArr.data(), vArr.size(), num);
}

CcuResult LocalCopy(LocalAddr dst, LocalAddr src, Variable len, Event event, uint16_t mask,
                    Site site) {
  return transfer(dst, src, len, event, mask, site);
}

CcuResult LocalCopy(CcuBuffer dst, LocalAddr src, Variable len, Event event, uint16_t mask,
                    Site site) {
  return transfer(dst, src, len, event, mask, site);
}

CcuResult LocalCopy(LocalAddr dst, CcuBuffer src, Variable len, Event event, uint16_t mask,
                    Site site) {
  return transfer(dst, src, len, event, mask, site);
}

CcuResult LocalReduce(LocalAddr dst, LocalAddr src, Variable len, HcclDataType dataType,
                      HcclReduceOp opType, Event event, uint16_t mask, Site site) {
  return transfer(dst, src, len, event, mask, site, Reduction{dataType, opType});
}

CcuResult LocalReduce(CcuBuffer* buffers, uint32_t count, HcclDataType dataType,
                      HcclDataType outputDataType, HcclReduceOp opType, Variable len, Event event,
                      uint16_t mask, Site site) {
  return primitive(site, [&](Recorder& r) {
    if (buffers == nullptr || count == 0) fail_argument("LocalReduce has no buffers.");
    if (count > tree::kMostBuffersToCombine) {
      throw detail::CcuException(
          CCU_E_PARA, fmt::format("{}: LocalReduce combines at most {} buffers, not {}.",
                                  tree::describe(site), tree::kMostBuffersToCombine, count));
    }
    const tutti_dtype input = dtype_of(r, dataType, site);
    const Arithmetic arithmetic = arithmetic_of(r, {outputDataType, opType}, site);
    if (arithmetic.dtype != input &&
        (arithmetic.op != TUTTI_SUM || !is_wider(arithmetic.dtype, input))) {
      unsupported(r, site, "outputDataType must be dataType or, for a sum, a wider type.");
    }
    tree::CombineBuffers combine{
        {}, input, arithmetic, r.register_of(len.handle), r.flag_of(event, mask, false)};
    bool consecutive = count > 1;
    for (uint32_t i = 0; i < count; ++i) {
      combine.buffers.push_back(r.buffer_of(buffers[i]));
      consecutive &= buffers[i].handle == buffers[0].handle + i;
    }
    if (!consecutive) r.slip("LocalReduce needs two or more consecutive buffers.", site);
    r.add({std::move(combine), site});
  });
}

CcuResult Read(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len, Event event,
               uint16_t mask, Site site) {
  return transfer(local, Far{ch, remote}, len, event, mask, site);
}

CcuResult Read(ChannelHandle ch, CcuBuffer local, RemoteAddr remote, Variable len, Event event,
               uint16_t mask, Site site) {
  return transfer(local, Far{ch, remote}, len, event, mask, site);
}

CcuResult ReadReduce(ChannelHandle ch, LocalAddr local, RemoteAddr remote, Variable len,
                     HcclDataType dataType, HcclReduceOp opType, Event event, uint16_t mask,
                     Site site) {
  return transfer(local, Far{ch, remote}, len, event, mask, site, Reduction{dataType, opType});
}

CcuResult Write(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len, Event event,
                uint16_t mask, Site site) {
  return transfer(Far{ch, remote}, local, len, event, mask, site);
}

CcuResult Write(ChannelHandle ch, RemoteAddr remote, CcuBuffer local, Variable len, Event event,
                uint16_t mask, Site site) {
  return transfer(Far{ch, remote}, local, len, event, mask, site);
}

CcuResult WriteReduce(ChannelHandle ch, RemoteAddr remote, LocalAddr local, Variable len,
                      HcclDataType dataType, HcclReduceOp opType, Event event, uint16_t mask,
                      Site site) {
  return transfer(Far{ch, remote}, local, len, event, mask, site, Reduction{dataType, opType});
}

}  // namespace AscendC::ccu
