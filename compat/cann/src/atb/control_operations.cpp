// The operations of atb/common_op_params.h: events and conditions.

#include <utility>

#include "atb/operation.hpp"

using namespace atb;

namespace tutti::cann {

template <>
class OperationOf<common::EventParam> final : public BuiltIn {
  using Param = common::EventParam;

 public:
  const Param& param() const { return param_; }
  void configure(const Param& param) {
    if (param.operatorType < Param::UNDEFINED || param.operatorType > Param::WAIT) {
      fail_argument("{} is not an EventParam::OperatorType.", static_cast<int>(param.operatorType));
    }
    if (param.operatorType != Param::UNDEFINED && param.event == nullptr) fail_null("the event");
    param_ = param;
  }

  std::string GetName() const override { return "EventOperation"; }
  uint32_t GetInputNum() const override { return 0; }
  uint32_t GetOutputNum() const override { return 0; }

 private:
  Descs infer(const Descs&) const override { return {}; }
  uint64_t set_up(const VariantPack&, Context&) override { return 0; }

  void execute(const VariantPack&, std::span<uint8_t>, Context& context) override {
    if (param_.operatorType == Param::UNDEFINED) return;
    const std::shared_ptr<Event> event = Handles<Event>::find(param_.event);
    const std::shared_ptr<Stream> stream = Stream::of(context.GetExecuteStream());
    if (param_.operatorType == Param::RECORD) return event->record(*stream);
    event->wait(*stream, true);
  }

  Param param_;
};

template <>
class OperationOf<common::IfCondParam> final : public BuiltIn {
  using Param = common::IfCondParam;

 public:
  const Param& param() const { return param_; }
  void configure(const Param& param) {
    if (param.handle == nullptr) fail_null("the condition's handle");
    const Operation& a = required(param.opA, "opA");
    const Operation& b = required(param.opB, "opB");
    if (&a == this || &b == this) fail_argument("a condition cannot be its own branch.");
    if (a.GetInputNum() != b.GetInputNum() || a.GetOutputNum() != b.GetOutputNum()) {
      fail_argument("the branches {} and {} have different numbers of tensors.", a.GetName(),
                    b.GetName());
    }
    param_ = param;
    chosen_ = nullptr;
  }

  std::string GetName() const override { return "IfCondOperation"; }
  uint32_t GetInputNum() const override { return param_.opA->GetInputNum(); }
  uint32_t GetOutputNum() const override { return param_.opA->GetOutputNum(); }

 private:
  bool takes_host_tensors() const override { return true; }
  Operation* decide() const { return param_.handle(param_.userData) ? param_.opA : param_.opB; }

  // The handle belongs to Setup, so it is asked here only if the shapes depend on it.
  Descs infer(const Descs& in) const override {
    Descs a(GetOutputNum());
    Descs b(GetOutputNum());
    const bool agree = param_.opA->InferShape(in, a) == NO_ERROR &&
                       param_.opB->InferShape(in, b) == NO_ERROR && same_descs(a, b);
    return agree ? a : infer_inner(*decide(), in);
  }

  uint64_t set_up(const VariantPack& pack, Context& context) override {
    const Operation* earlier = std::exchange(chosen_, nullptr);
    Operation* branch = decide();
    // Only the last choice is kept, so the earlier node would run the wrong branch.
    if (std::exchange(setup_, outermost_setup()) == outermost_setup() && earlier != nullptr &&
        branch != earlier) {
      fail_with(ERROR_INVALID_GRAPH,
                "it stands at several nodes, and chooses differently at two. Create one for each.");
    }
    const uint64_t workspace_bytes = set_up_inner(*branch, pack, context);
    chosen_ = branch;
    return workspace_bytes;
  }

  void execute(const VariantPack& pack, std::span<uint8_t> workspace, Context& context) override {
    if (chosen_ == nullptr) fail_not_set_up(*this);
    execute_inner(*chosen_, pack, workspace, context);
  }

  Param param_;
  Operation* chosen_ = nullptr;
  uint64_t setup_ = 0;  // in which it chose
};

}  // namespace tutti::cann

TUTTI_ATB_OPERATION(common::EventParam);
TUTTI_ATB_OPERATION(common::IfCondParam);
