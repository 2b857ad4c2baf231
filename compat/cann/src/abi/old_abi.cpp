// The entry points that have other names under _GLIBCXX_USE_CXX11_ABI=0. Each operation that they
// create stands for a twin of the library's own ABI, which does the work.

#include <set>

#include "abi/crossing.hpp"

namespace tutti::cann {
namespace {

template <class P, size_t kIndex = 0>
constexpr size_t kind_of() {
  if constexpr (std::is_same_v<P, std::tuple_element_t<kIndex, Params>>) {
    return kIndex;
  } else {
    return kind_of<P, kIndex + 1>();
  }
}

struct FieldWriter {
  void write(std::string& text) { fields.push_back({text.data(), text.size()}); }

  void write(atb::Operation* operation) {
    fields.push_back({operation});
    if (operation == nullptr) return;
    const bool built_in = dynamic_cast<Adapter<atb::Operation>*>(operation) != nullptr;
    fields.back().operation = std::make_shared<Exposed<atb::Operation>>(*operation, built_in);
    operations.insert(operation);
  }

  void write(std::vector<atb::Node>& nodes) {
    fields.push_back({nullptr, nodes.size()});
    for (atb::Node& node : nodes) write(node);
  }

  template <class T>
  void write(T& value) {
    if constexpr (requires { fields_of(value); }) {
      std::apply([&](auto&... parts) { (write(parts), ...); }, fields_of(value));
    } else {
      fields.push_back({&value});
    }
  }

  std::vector<Field> fields;
  std::set<atb::Operation*> operations;
};

/// All that does not depend on the type of the parameters.
class OldOperation : public Adapter<atb::Operation> {
 public:
  ~OldOperation() override { own({}); }

 protected:
  void configure(size_t kind, const FieldWriter& written) {
    const bool graph = kind == kind_of<atb::GraphParam>();
    if (written.operations.contains(this)) {
      refuse(graph ? atb::ERROR_INVALID_GRAPH : atb::ERROR_INVALID_PARAM,
             "an operation cannot be its own node or branch.");
    }
    configure_twin(kind, written.fields, inner_);
    if (graph) own(written.operations);
  }

 private:
  void own(std::set<atb::Operation*> nodes) {
    for (atb::Operation* node : nodes_) {
      if (!nodes.contains(node)) delete node;
    }
    nodes_ = std::move(nodes);
  }

  std::set<atb::Operation*> nodes_;  // the twin owns only their adapters
};

template <class P>
class OldOperationOf final : public OldOperation {
 public:
  const P& param() const { return param_; }
  void update(P param) {
    FieldWriter writer;
    writer.write(param);
    configure(kind_of<P>(), writer);
    param_ = std::move(param);
  }

 private:
  P param_;
};

template <class Derived, class Base>
Derived& old_downcast(Base* operation) {
  auto* derived = dynamic_cast<Derived*>(&or_refuse_null(operation, "the operation"));
  if (derived == nullptr) {
    refuse(atb::ERROR_INVALID_PARAM, operation->GetName() + " has parameters of another type.");
  }
  return *derived;
}

}  // namespace
}  // namespace tutti::cann

using namespace tutti::cann;

namespace atb {

template <class P>
Status CreateOperation(const P& opParam, Operation** operation) {
  return guard([&] {
    or_refuse_null(operation, "the place for the operation") = nullptr;
    auto made = std::make_unique<OldOperationOf<P>>();
    made->update(opParam);
    *operation = made.release();
  });
}

template <class P>
Status UpdateOperationParam(Operation* operation, const P& opParam) {
  return guard([&] { old_downcast<OldOperationOf<P>>(operation).update(opParam); });
}

template <class P>
Status CloneOperationParam(const Operation* operation, P& opParam) {
  return guard([&] { opParam = old_downcast<const OldOperationOf<P>>(operation).param(); });
}

}  // namespace atb

TUTTI_ATB_OPERATION(atb::GraphParam);
TUTTI_ATB_OPERATION(atb::common::EventParam);
TUTTI_ATB_OPERATION(atb::common::IfCondParam);
TUTTI_ATB_OPERATION(atb::infer::ElewiseParam);
TUTTI_ATB_OPERATION(atb::infer::LinearParam);
TUTTI_ATB_OPERATION(atb::infer::AllReduceParam);
TUTTI_ATB_OPERATION(atb::infer::AllGatherParam);
TUTTI_ATB_OPERATION(atb::infer::ReduceScatterParam);
TUTTI_ATB_OPERATION(atb::infer::BroadcastParam);
TUTTI_ATB_OPERATION(atb::infer::AllToAllParam);
TUTTI_ATB_OPERATION(atb::infer::AllToAllVParam);
TUTTI_ATB_OPERATION(atb::infer::SendParam);
TUTTI_ATB_OPERATION(atb::infer::RecvParam);
TUTTI_ATB_OPERATION(atb::infer::LinearParallelParam);

int Lcal::LcalComm::InitThread(const std::string& uid) { return init_lcal_thread(*this, uid); }

std::string Lcal::LcalComm::PrintDFX() const {
  return string_of<std::string>(print_lcal_dfx(*this));
}

ge::KernelLaunchInfo ge::KernelLaunchInfo::CreateCcuTask(
    const gert::ExeResGenerationContext* context, const std::vector<std::string>& groups) {
  return create_ccu_task(context, std::vector<std::string_view>(groups.begin(), groups.end()));
}
