// ATB's communication operations. Rules<P> says what is particular to each.

#include <algorithm>
#include <numeric>

#include "atb/membership.hpp"
#include "atb/operation.hpp"
#include "hccl/call.hpp"
#include "hccl/quantisation.hpp"

using namespace atb;
using namespace atb::infer;

namespace tutti::cann {
namespace {

HcclDataType type_of(const TensorDesc& desc) {
  check_format(desc);
  switch (desc.dtype) {
    // clang-format off
    case ACL_FLOAT16: return HCCL_DATA_TYPE_FP16;
    case ACL_BF16:    return HCCL_DATA_TYPE_BFP16;
    case ACL_FLOAT:   return HCCL_DATA_TYPE_FP32;
    case ACL_INT8:    return HCCL_DATA_TYPE_INT8;
    case ACL_INT16:   return HCCL_DATA_TYPE_INT16;
    case ACL_INT32:   return HCCL_DATA_TYPE_INT32;
    case ACL_INT64:   return HCCL_DATA_TYPE_INT64;
    // clang-format on
    default:
      fail_with(ERROR_INVALID_TENSOR_DTYPE,
                "a tensor has type {}. Pass fp16, bf16, fp32, or int8 to int64.",
                static_cast<int>(desc.dtype));
  }
}

HcclReduceOp op_named(const std::string& name, bool with_product) {
  if (name == "sum") return HCCL_REDUCE_SUM;
  if (name == "max") return HCCL_REDUCE_MAX;
  if (name == "min") return HCCL_REDUCE_MIN;
  if (name == "prod" && with_product) return HCCL_REDUCE_PROD;
  fail_argument("the reduction is \"{}\", but must be sum, {}max or min.", name,
                with_product ? "prod, " : "");
}

void check_peer(uint32_t peer, int ranks, const char* what) {
  if (peer < static_cast<uint32_t>(ranks)) return;
  fail_argument("{} is {}, but there are {} ranks.", what, peer, ranks);
}

/// One Execute. `call` starts as the whole of x to y.
struct Launch {
  const Communicator& comm;
  const Stream& stream;
  const Tensor& x;
  const Tensor& y;
  Call call;
  const SVector<Tensor>& inputs;
};

struct DefaultRules {
  static constexpr uint32_t kOutputs = 1;
  static uint32_t inputs(const auto& /*param*/) { return 1; }
  static void check(const auto& /*param*/, int /*ranks*/) {}
  static void check_inputs(const auto& /*param*/, const Descs& /*in*/) {}
  static void reshape(const auto& /*param*/, int /*ranks*/, TensorDesc& /*x_to_y*/) {}
  static void complete(const auto& /*param*/, Launch& /*launch*/) {}
};

template <class P>
struct Rules;

template <>
struct Rules<AllReduceParam> : DefaultRules {
  static constexpr auto kName = "AllReduceOperation";
  static constexpr auto kKind = TUTTI_ALL_REDUCE;
  static bool quantised(const AllReduceParam& param) {
    return param.quantType != AllReduceParam::QUANT_TYPE_UNQUANT;
  }
  static uint32_t inputs(const AllReduceParam& param) { return quantised(param) ? 3 : 1; }
  static void check(const AllReduceParam& param, int) {
    op_named(param.allReduceType, true);
    if (quantised(param)) check_quantisation(param);
  }
  static void check_inputs(const AllReduceParam& param, const Descs& in) {
    if (quantised(param)) return check_quantised_inputs(param, in);
    if (param.outDataType != ACL_DT_UNDEFINED && param.outDataType != in[0].dtype) {
      fail_argument("outDataType differs from the input's type, which needs a quantType.");
    }
  }
  static void reshape(const AllReduceParam& param, int, TensorDesc& desc) {
    if (quantised(param)) desc.dtype = param.outDataType;
  }
  static void complete(const AllReduceParam& param, Launch& launch) {
    launch.call.op = op_named(param.allReduceType, true);
    if (quantised(param)) launch.call = quantised_for_atb(launch.call, launch.inputs);
  }
};

template <>
struct Rules<AllGatherParam> : DefaultRules {
  static constexpr auto kName = "AllGatherOperation";
  static constexpr auto kKind = TUTTI_ALL_GATHER;
  static void reshape(const AllGatherParam&, int ranks, TensorDesc& desc) {
    Dims& shape = desc.shape;
    if (shape.dimNum == MAX_DIM) {
      fail_with(ERROR_INVALID_TENSOR_DIM_NUM,
                "the input has {} dimensions, which leaves none for the ranks.", MAX_DIM);
    }
    std::shift_right(shape.dims, shape.dims + ++shape.dimNum, 1);
    shape.dims[0] = ranks;
  }
};

template <>
struct Rules<ReduceScatterParam> : DefaultRules {
  static constexpr auto kName = "ReduceScatterOperation";
  static constexpr auto kKind = TUTTI_REDUCE_SCATTER;
  static void check(const ReduceScatterParam& param, int) { op_named(param.reduceType, false); }
  static void reshape(const ReduceScatterParam&, int ranks, TensorDesc& desc) {
    desc.shape.dims[0] = share_of(desc.shape.dims[0], ranks, "the first dimension");
  }
  static void complete(const ReduceScatterParam& param, Launch& launch) {
    launch.call.count /= launch.comm.size();
    launch.call.op = op_named(param.reduceType, false);
  }
};

template <>
struct Rules<BroadcastParam> : DefaultRules {
  static constexpr auto kName = "BroadcastOperation";
  static constexpr auto kKind = TUTTI_BROADCAST;
  static void complete(const BroadcastParam& param, Launch& launch) {
    launch.call.peer = param.rankRoot;
  }
};

template <>
struct Rules<AllToAllParam> : DefaultRules {
  static constexpr auto kName = "AllToAllOperation";
  static constexpr auto kKind = TUTTI_ALL_TO_ALL;
  static int64_t row_of(const TensorDesc& desc) { return desc.shape.dims[desc.shape.dimNum - 1]; }
  static void reshape(const AllToAllParam& param, int ranks, TensorDesc& desc) {
    if (param.transpose) share_of(row_of(desc), ranks, "the last dimension");
    share_of(static_cast<int64_t>(Utils::GetTensorNumel(desc)), ranks, "the number of elements");
  }
  static void complete(const AllToAllParam& param, Launch& launch) {
    Call& call = launch.call;
    const auto row = static_cast<uint64_t>(row_of(launch.x.desc));
    if (param.transpose) {
      call = pack_rows(launch.comm, launch.stream, call.in, call.out, call.type,
                       {call.count / row, row, row / launch.comm.size()});
    } else {
      call.count /= launch.comm.size();
    }
  }
};

template <>
struct Rules<AllToAllVParam> : DefaultRules {
  static constexpr auto kName = "AllToAllVOperation";
  static constexpr auto kKind = TUTTI_ALL_TO_ALL_V;
  using Numbers = std::vector<int64_t>;

  static void check(const AllToAllVParam& param, int ranks) {
    constexpr int64_t kMost = int64_t{1} << 48;  // so that no sum of them overflows
    for (const Numbers* list :
         {&param.sendCounts, &param.sdispls, &param.recvCounts, &param.rdispls}) {
      if (std::ssize(*list) == ranks && std::ranges::min(*list) >= 0 &&
          std::ranges::max(*list) <= kMost)
        continue;
      fail_argument(
          "sendCounts, sdispls, recvCounts and rdispls each take {} numbers from 0 to 2^48.",
          ranks);
    }
  }
  static void check_within(const Numbers& counts, const Numbers& offsets, uint64_t room,
                           const char* what) {
    for (size_t rank = 0; rank < counts.size(); ++rank) {
      if (counts[rank] == 0 || static_cast<uint64_t>(offsets[rank] + counts[rank]) <= room)
        continue;
      fail_with(ERROR_INVALID_TENSOR_SIZE,
                "the block of rank {} ends at element {}, but the {} has {}.", rank,
                offsets[rank] + counts[rank], what, room);
    }
  }
  static void reshape(const AllToAllVParam& param, int, TensorDesc& desc) {
    check_within(param.sendCounts, param.sdispls, Utils::GetTensorNumel(desc), "input");
    desc.shape = {{1, std::reduce(param.recvCounts.begin(), param.recvCounts.end())}, 2};
  }
  static void complete(const AllToAllVParam& param, Launch& launch) {
    const uint64_t element = Utils::GetTensorSize(launch.x) / Utils::GetTensorNumel(launch.x);
    check_within(param.recvCounts, param.rdispls, launch.y.dataSize / element, "output");
    launch.call.count = 0;
    launch.call.send_counts = param.sendCounts.data();
    launch.call.send_offsets = param.sdispls.data();
    launch.call.recv_counts = param.recvCounts.data();
    launch.call.recv_offsets = param.rdispls.data();
  }
};

template <>
struct Rules<SendParam> : DefaultRules {
  static constexpr auto kName = "SendOperation";
  static constexpr auto kKind = TUTTI_SEND;
  static constexpr uint32_t kOutputs = 0;
  static void check(const SendParam& param, int ranks) {
    check_peer(param.destRank, ranks, "destRank");
  }
  static void complete(const SendParam& param, Launch& launch) {
    launch.call.peer = param.destRank;
  }
};

template <>
struct Rules<RecvParam> : DefaultRules {
  static constexpr auto kName = "RecvOperation";
  static constexpr auto kKind = TUTTI_RECV;
  static void check(const RecvParam& param, int ranks) {
    check_peer(param.srcRank, ranks, "srcRank");
  }
  static void complete(const RecvParam& param, Launch& launch) { launch.call.peer = param.srcRank; }
};

}  // namespace

template <class P>
class OperationOf final : public BuiltIn {
 public:
  const P& param() const { return param_; }
  void configure(const P& param) {
    Membership members = Membership::of(param);
    Rules<P>::check(param, members.size);
    param_ = P(param);
    members_ = std::move(members);
  }

  std::string GetName() const override { return Rules<P>::kName; }
  uint32_t GetInputNum() const override { return Rules<P>::inputs(param_); }
  uint32_t GetOutputNum() const override { return Rules<P>::kOutputs; }

 private:
  Descs infer(const Descs& in) const override {
    TensorDesc desc = in[0];
    std::ranges::for_each(in, type_of);
    Rules<P>::check_inputs(param_, in);
    Rules<P>::reshape(param_, members_.size, desc);
    return Descs(Rules<P>::kOutputs, desc);
  }

  uint64_t set_up(const VariantPack& pack, Context&) override {
    check_outputs(pack);
    members_.communicator();
    return 0;
  }

  void execute(const VariantPack& pack, std::span<uint8_t>, Context& context) override {
    const std::shared_ptr<Communicator> comm = members_.communicator();
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    queue(*comm, *stream, Rules<P>::kKind, [&] {
      check_outputs(pack);
      const Tensor& x = pack.inTensors[0];
      const Tensor& y = pack.outTensors.empty() ? x : pack.outTensors[0];
      Launch launch{
          *comm,
          *stream,
          x,
          y,
          {Rules<P>::kKind, x.deviceData, y.deviceData, Utils::GetTensorNumel(x), type_of(x.desc)},
          pack.inTensors};
      Rules<P>::complete(param_, launch);
      return launch.call;
    });
  }

  P param_;
  Membership members_{};
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(AllReduceParam);
TUTTI_ATB_OPERATION(AllGatherParam);
TUTTI_ATB_OPERATION(ReduceScatterParam);
TUTTI_ATB_OPERATION(BroadcastParam);
TUTTI_ATB_OPERATION(AllToAllParam);
TUTTI_ATB_OPERATION(AllToAllVParam);
TUTTI_ATB_OPERATION(SendParam);
TUTTI_ATB_OPERATION(RecvParam);
