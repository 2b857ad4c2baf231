// ATB's graphs. One only hands tensors to its nodes, in order; the streams do the scheduling.

#include <algorithm>
#include <set>

#include "atb/operation.hpp"

using namespace atb;

namespace tutti::cann {
namespace {

constexpr size_t kMostNodes = 1023;
constexpr size_t kLongestName = 128;
constexpr uint64_t kAlignment = 64;

void check_node(const Node& node, size_t index, std::vector<bool>& has_value) {
  const auto require = [&](bool holds, const char* complaint, Status code = ERROR_INVALID_GRAPH) {
    if (!holds) fail_with(code, "node {} {}.", index, complaint);
  };
  require(node.operation != nullptr, "has no operation");
  require(node.inTensorIds.size() == node.operation->GetInputNum() &&
              node.outTensorIds.size() == node.operation->GetOutputNum(),
          "has other numbers of tensors than its operation");
  require(std::max(node.inTensorReshapeFuncs.size(), node.inTensorChunks.size()) <=
              node.inTensorIds.size(),
          "has more reshape functions or chunks than inputs");
  for (const Chunk& chunk : node.inTensorChunks) {
    require(chunk.chunkIndex < chunk.chunkNum, "has a chunkIndex that is not below its chunkNum",
            ERROR_INVALID_GRAPH_NODE_CHUNK);
  }
  for (const uint32_t id : node.inTensorIds) {
    require(id < has_value.size(), "reads a tensor that the graph does not have");
    require(has_value[id], "reads a tensor that no earlier node writes");
  }
  for (const uint32_t id : node.outTensorIds) {
    require(id < has_value.size(), "writes a tensor that the graph does not have");
    has_value[id] = true;
  }
}

void check_graph(const GraphParam& graph) {
  constexpr const char* kLetters =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  if (graph.name.size() > kLongestName ||
      graph.name.find_first_not_of(kLetters) != std::string::npos) {
    fail_with(ERROR_INVALID_GRAPH, "a graph's name is at most {} letters, digits and underscores.",
              kLongestName);
  }
  if (graph.nodes.empty() || graph.nodes.size() > kMostNodes) {
    fail_with(ERROR_INVALID_GRAPH, "the graph has {} nodes, but may have 1 to {}.",
              graph.nodes.size(), kMostNodes);
  }
  if (std::max({graph.inTensorNum, graph.outTensorNum, graph.internalTensorNum}) >
      MAX_SVECTOR_SIZE) {
    fail_with(ERROR_INVALID_GRAPH, "a graph has at most {} tensors of each kind.",
              MAX_SVECTOR_SIZE);
  }
  std::vector<bool> has_value(graph.inTensorNum + graph.outTensorNum + graph.internalTensorNum);
  std::fill_n(has_value.begin(), graph.inTensorNum, true);
  for (size_t index = 0; index < graph.nodes.size(); ++index)
    check_node(graph.nodes[index], index, has_value);
  for (uint32_t id = graph.inTensorNum; id < graph.inTensorNum + graph.outTensorNum; ++id) {
    if (!has_value[id]) fail_with(ERROR_INVALID_GRAPH, "no node writes tensor {}, an output.", id);
  }
}

/// The part of a graph's tensor that a node reads or writes.
struct View {
  uint32_t id;
  TensorDesc desc;
  uint64_t offset = 0;  ///< bytes
};

View input_of(const Node& node, size_t slot, const TensorDesc& whole) {
  View view{node.inTensorIds[slot], whole};
  if (slot < node.inTensorReshapeFuncs.size() && node.inTensorReshapeFuncs[slot]) {
    node.inTensorReshapeFuncs[slot](whole.shape, view.desc.shape);
    if (Utils::GetTensorNumel(view.desc) != Utils::GetTensorNumel(whole)) {
      fail_with(ERROR_GRAPH_NODE_RESHAPE_FUNC_FAIL,
                "reshaping tensor {} changes its {} elements to {}.", view.id,
                Utils::GetTensorNumel(whole), Utils::GetTensorNumel(view.desc));
    }
  }
  if (slot < node.inTensorChunks.size()) {
    const Chunk& chunk = node.inTensorChunks[slot];
    int64_t& rows = view.desc.shape.dims[0];
    if (rows % chunk.chunkNum != 0) {
      fail_with(ERROR_INVALID_GRAPH_NODE_CHUNK,
                "the first dimension of tensor {} is {}, which does not make {} equal chunks.",
                view.id, rows, chunk.chunkNum);
    }
    rows /= chunk.chunkNum;
    view.offset = chunk.chunkIndex * Utils::GetTensorSize(view.desc);
  }
  return view;
}

/// Where a node's or a tensor's memory lies in the workspace.
struct Slot {
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

/// A graph, for inputs of certain shapes.
struct Plan {
  struct Step {
    std::vector<View> in;
    std::vector<View> out;
    Slot workspace;
  };

  Plan(const GraphParam& graph, const Descs& inputs) {
    descs.assign(inputs.begin(), inputs.end());
    descs.resize(graph.inTensorNum + graph.outTensorNum + graph.internalTensorNum);
    slots.resize(descs.size());
    for (const Node& node : graph.nodes) add_step(node);
  }

  void add_step(const Node& node) {
    Step& step = steps.emplace_back();
    Descs in;
    for (const uint32_t id : node.inTensorIds) {
      step.in.push_back(input_of(node, in.size(), descs[id]));
      in.push_back(step.in.back().desc);
    }
    for (const TensorDesc& desc : infer_inner(*node.operation, in)) {
      const uint32_t id = node.outTensorIds[step.out.size()];
      step.out.push_back({id, desc});
      descs[id] = desc;
      slots[id].bytes = std::max(slots[id].bytes, Utils::GetTensorSize(desc));
    }
  }

  // Nothing shares a slot, since nodes on different streams may run at once.
  void place(Slot& slot) {
    if (slot.bytes == 0) return;
    slot.offset = (workspace_bytes + kAlignment - 1) / kAlignment * kAlignment;
    if (__builtin_add_overflow(slot.offset, slot.bytes, &workspace_bytes) ||
        workspace_bytes > INT64_MAX) {
      fail_with(ERROR_INVALID_WORKSPACE_SIZE, "the graph's workspace is too large to allocate.");
    }
  }

  std::vector<Step> steps;
  std::vector<TensorDesc> descs;  // by id, after the last step
  std::vector<Slot> slots;        // by id; the most that any step writes
  uint64_t workspace_bytes = 0;
  Descs given_in;
  Descs given_out;
};

VariantPack pack_of(const Plan::Step& step, const std::vector<Tensor>& tensors) {
  const auto part = [&](const View& view) {
    const auto at = [&](void* data) {
      return data != nullptr ? static_cast<char*>(data) + view.offset : nullptr;
    };
    const Tensor& whole = tensors[view.id];
    return Tensor{view.desc, at(whole.deviceData), at(whole.hostData),
                  Utils::GetTensorSize(view.desc)};
  };
  VariantPack pack;
  for (const View& view : step.in) pack.inTensors.push_back(part(view));
  for (const View& view : step.out) pack.outTensors.push_back(part(view));
  return pack;
}

/// By id. Internal tensors have no address until there is a workspace.
std::vector<Tensor> tensors_of(const Plan& plan, const VariantPack& pack, uint8_t* workspace) {
  std::vector<Tensor> tensors(pack.inTensors.begin(), pack.inTensors.end());
  tensors.insert(tensors.end(), pack.outTensors.begin(), pack.outTensors.end());
  for (size_t id = 0; id < tensors.size(); ++id) {
    if (tensors[id].dataSize >= plan.slots[id].bytes) continue;
    fail_with(ERROR_INVALID_TENSOR_SIZE,
              "a node writes {} bytes to tensor {}, whose dataSize is {}.", plan.slots[id].bytes,
              id, tensors[id].dataSize);
  }
  for (const Slot& slot : std::span(plan.slots).subspan(tensors.size())) {
    tensors.push_back({.deviceData = workspace != nullptr ? workspace + slot.offset : nullptr});
  }
  return tensors;
}

// Each node declares its own part of the memory, for its own stream. But a part that begins past
// the end of a block looks like ordinary memory, so the bounds of the whole are checked first.
void check_bounds(const std::string& graph, std::span<const Tensor> given,
                  std::span<uint8_t> workspace) {
  for (size_t id = 0; id < given.size(); ++id) {
    if (given[id].deviceData == nullptr) continue;
    const std::string name = fmt::format("tensor {}", id);
    check_access(graph,
                 {name.c_str(), given[id].deviceData, Utils::GetTensorSize(given[id]), false},
                 Side::either);
  }
  check_access(graph, {"the workspace", workspace.data(), workspace.size(), true}, Side::either);
}

std::set<Operation*> operations_of(const GraphParam& graph) {
  std::set<Operation*> operations;
  for (const Node& node : graph.nodes) operations.insert(node.operation);
  return operations;
}

}  // namespace

template <>
class OperationOf<GraphParam> final : public BuiltIn {
 public:
  ~OperationOf() override {
    for (Operation* operation : operations_) delete operation;
  }

  const GraphParam& param() const { return param_; }
  void configure(const GraphParam& param) {
    check_graph(param);
    std::set<Operation*> kept = operations_of(param);
    if (kept.contains(this)) fail_with(ERROR_INVALID_GRAPH, "a graph cannot be its own node.");
    param_ = GraphParam(param);
    plan_.reset();
    for (Operation* operation : operations_) {
      if (!kept.contains(operation)) delete operation;
    }
    operations_ = std::move(kept);
  }

  std::string GetName() const override {
    return param_.name.empty() ? "GraphOperation" : param_.name;
  }
  uint32_t GetInputNum() const override { return param_.inTensorNum; }
  uint32_t GetOutputNum() const override { return param_.outTensorNum; }

 private:
  bool takes_host_tensors() const override { return true; }

  Descs infer(const Descs& in) const override {
    return param_.inferShapeFunc ? ask_user(in) : outputs_of(Plan(param_, in));
  }

  Descs ask_user(const Descs& in) const {
    Descs out(GetOutputNum());
    if (param_.inferShapeFunc(in, out) != NO_ERROR || out.size() != GetOutputNum()) {
      fail_with(ERROR_GRAPH_INFERSHAPE_FUNC_FAIL,
                "the inferShapeFunc of {} failed, or changed the number of outputs.", GetName());
    }
    return out;
  }

  Descs outputs_of(const Plan& plan) const {
    Descs out(GetOutputNum());
    std::copy_n(plan.descs.begin() + GetInputNum(), out.size(), out.begin());
    return out;
  }

  uint64_t set_up(const VariantPack& pack, Context& context) override {
    plan_.reset();
    const Descs in = descs_of(pack.inTensors);
    auto plan = std::make_unique<Plan>(param_, in);
    plan->given_in = in;
    plan->given_out = descs_of(pack.outTensors);
    const Descs expected = param_.inferShapeFunc ? ask_user(in) : outputs_of(*plan);
    for (size_t at = 0; at < expected.size(); ++at) check_output(plan->given_out[at], expected[at]);

    for (Slot& slot : std::span(plan->slots).subspan(in.size() + expected.size()))
      plan->place(slot);
    const std::vector<Tensor> tensors = tensors_of(*plan, pack, nullptr);
    for (size_t index = 0; index < plan->steps.size(); ++index) {
      Plan::Step& step = plan->steps[index];
      step.workspace.bytes =
          set_up_inner(*param_.nodes[index].operation, pack_of(step, tensors), context);
      plan->place(step.workspace);
    }
    plan_ = std::move(plan);
    return plan_->workspace_bytes;
  }

  void execute(const VariantPack& pack, std::span<uint8_t> workspace, Context& context) override {
    if (!plan_) fail_not_set_up(*this);
    if (!same_descs(descs_of(pack.inTensors), plan_->given_in) ||
        !same_descs(descs_of(pack.outTensors), plan_->given_out)) {
      fail_with(ERROR_INVALID_TENSOR_DIM, "{} was set up for other tensors. Call Setup again.",
                GetName());
    }
    if (workspace.size() < plan_->workspace_bytes) {
      fail_with(ERROR_INVALID_WORKSPACE_SIZE, "{} needs {} bytes of workspace, but got {}.",
                GetName(), plan_->workspace_bytes, workspace.size());
    }
    const std::vector<Tensor> tensors = tensors_of(*plan_, pack, workspace.data());
    check_bounds(GetName(), std::span(tensors).first(GetInputNum() + GetOutputNum()),
                 workspace.first(plan_->workspace_bytes));
    for (size_t index = 0; index < plan_->steps.size(); ++index) {
      const Plan::Step& step = plan_->steps[index];
      execute_inner(*param_.nodes[index].operation, pack_of(step, tensors),
                    workspace.subspan(step.workspace.offset, step.workspace.bytes), context);
    }
  }

  GraphParam param_;
  std::set<Operation*> operations_;  // owned; several nodes may name one
  std::unique_ptr<Plan> plan_;
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(GraphParam);
