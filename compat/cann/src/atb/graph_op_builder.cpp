// Turns the names of tensors into a GraphParam's ids. This file is compiled for both ABIs.

#include <map>
#include <tuple>

#include "abi/neutral.hpp"

using namespace atb;

namespace tutti::cann {
namespace {

using TensorNames = SVector<std::string>;

[[noreturn]] void refuse_name(const std::string& name, const char* complaint) {
  refuse(ERROR_INVALID_PARAM, "the tensor \"" + name + "\" " + complaint);
}

/// A graph that has been begun.
class Draft {
 public:
  Draft(const std::string& name, const InferShapeFunc& infer, const TensorNames& in,
        const TensorNames& out)
      : graph_{name, static_cast<uint32_t>(in.size()), static_cast<uint32_t>(out.size()), 0, {},
               infer} {
    for (const TensorNames* names : {&in, &out}) {
      for (const std::string& tensor : *names) {
        if (tensors_.contains(tensor))
          refuse_name(tensor, "is listed twice. Give each its own name.");
        find_or_add(tensor).written = names == &in;
      }
    }
  }

  void reshape(const std::string& source, const ReshapeFunc& function, const std::string& name) {
    if (!function) refuse_null("the reshape function");
    if (tensors_.contains(name)) refuse_name(name, "exists already. Give the view a new name.");
    NamedView view = resolve(source);
    view.reshape = [first = view.reshape, function](const Dims& from, Dims& to) {
      if (first) first(from, to);
      function(Dims(to), to);
    };
    views_[name] = std::move(view);
  }

  void add(Operation& operation, const TensorNames& in, const TensorNames& out) {
    if (in.size() != operation.GetInputNum() || out.size() != operation.GetOutputNum()) {
      refuse(ERROR_INVALID_PARAM, operation.GetName() + " takes " +
                                      std::to_string(operation.GetInputNum()) + " inputs and " +
                                      std::to_string(operation.GetOutputNum()) +
                                      " outputs. Give a name for each.");
    }
    Node node{&operation};
    for (const std::string& name : in) {
      const NamedView view = resolve(name);
      const auto found = tensors_.find(view.source);
      if (found == tensors_.end() || !found->second.written) {
        refuse_name(view.source, "is no input of the graph, and no earlier operation writes it.");
      }
      node.inTensorIds.push_back(found->second.id);
      node.inTensorReshapeFuncs.push_back(view.reshape);
    }
    for (const std::string& name : out) {
      if (views_.contains(name)) refuse_name(name, "is a view, which can only be read.");
    }
    for (const std::string& name : out) {
      NamedTensor& tensor = find_or_add(name);
      tensor.written = true;
      node.outTensorIds.push_back(tensor.id);
    }
    graph_.nodes.push_back(std::move(node));
  }

  void own(std::unique_ptr<Operation> operation) { owned_.push_back(std::move(operation)); }

  Operation* build() {
    for (const auto& [name, tensor] : tensors_) {
      if (!tensor.written) refuse_name(name, "is an output, but no operation writes it.");
    }
    graph_.internalTensorNum = tensors_.size() - graph_.inTensorNum - graph_.outTensorNum;
    Operation* graph = nullptr;
    pass_on(CreateOperation(graph_, &graph));
    for (auto& operation : owned_) std::ignore = operation.release();  // now the graph's
    return graph;
  }

 private:
  struct NamedTensor {
    uint32_t id;
    bool written = false;
  };
  struct NamedView {
    std::string source;  ///< never a view
    ReshapeFunc reshape = nullptr;
  };

  NamedTensor& find_or_add(const std::string& name) {
    return tensors_.emplace(name, NamedTensor{static_cast<uint32_t>(tensors_.size())})
        .first->second;
  }

  NamedView resolve(const std::string& name) const {
    const auto found = views_.find(name);
    return found != views_.end() ? found->second : NamedView{name};
  }

  GraphParam graph_;
  std::map<std::string, NamedTensor> tensors_;
  std::map<std::string, NamedView> views_;
  std::vector<std::unique_ptr<Operation>> owned_;
};

class NameBuilder final : public GraphOpBuilder {
 public:
  Status Init(const std::string& name, const InferShapeFunc& infer, const TensorNames& in,
              const TensorNames& out) override {
    return guard([&] { draft_ = std::make_unique<Draft>(name, infer, in, out); });
  }

  Status Reshape(const std::string& source, const ReshapeFunc& function,
                 const std::string& view) override {
    return guard([&] { draft().reshape(source, function, view); });
  }

  Status AddOperation(Operation* operation, const TensorNames& in,
                      const TensorNames& out) override {
    return guard([&] { draft().add(or_refuse_null(operation, "the operation"), in, out); });
  }

  Operation* Build() override {
    Operation* graph = nullptr;
    if (guard([&] { graph = draft().build(); }) == NO_ERROR) draft_.reset();
    return graph;
  }

 private:
  Status AddOwned(std::unique_ptr<Operation> operation, const TensorNames& in,
                  const TensorNames& out) override {
    return guard([&] {
      draft().add(*operation, in, out);
      draft().own(std::move(operation));
    });
  }

  Draft& draft() {
    if (!draft_) refuse(ERROR_INVALID_PARAM, "the builder has begun no graph. Call Init first.");
    return *draft_;
  }

  std::unique_ptr<Draft> draft_;
};

}  // namespace
}  // namespace tutti::cann

namespace atb {

using namespace tutti::cann;

Status CreateGraphOpBuilder(GraphOpBuilder** builder) {
  return guard([&] {
    or_refuse_null(builder, "the place for the builder") = nullptr;
    *builder = new NameBuilder;
  });
}

Status DestroyGraphOpBuilder(GraphOpBuilder* builder) {
  return guard([&] { delete &or_refuse_null(builder, "the builder"); });
}

}  // namespace atb
