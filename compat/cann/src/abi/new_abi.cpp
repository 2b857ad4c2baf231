// The library's side of the calls that programs of the old ABI make.

#include <array>
#include <cstring>
#include <map>

#include "abi/crossing.hpp"

namespace tutti::cann {
namespace {

/// By the program's operation that each stands for.
using Adapters = std::map<const void*, std::unique_ptr<atb::Operation>>;

struct FieldReader {
  void read(std::string& text) {
    const Field& field = *next++;
    text.assign(static_cast<const char*>(field.data), field.size);
  }

  void read(atb::Operation*& operation) {
    const Field& field = *next++;
    if (field.data == nullptr) return;
    std::unique_ptr<atb::Operation>& adapter = adapters[field.data];
    if (!adapter) adapter = std::make_unique<Adapter<atb::Operation>>(field.operation);
    operation = adapter.get();
  }

  void read(std::vector<atb::Node>& nodes) {
    nodes.resize(next++->size);
    for (atb::Node& node : nodes) read(node);
  }

  template <class T>
  void read(T& value) {
    if constexpr (requires { fields_of(value); }) {
      std::apply([&](auto&... fields) { (read(fields), ...); }, fields_of(value));
    } else if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(&value, next++->data, sizeof value);
    } else {
      value = *static_cast<const T*>(next++->data);
    }
  }

  const Field* next;
  Adapters adapters = {};
};

struct Twin final : Exposed<atb::Operation> {
  explicit Twin(atb::Operation* made) : Exposed(*made, true), operation(made) {}

  Adapters branches;
  std::unique_ptr<atb::Operation> operation;
};

template <class P>
void configure_as(std::span<const Field> fields, std::shared_ptr<AnyOperation>& twin) {
  P param;
  FieldReader reader{fields.data()};
  reader.read(param);
  atb::Operation* made = nullptr;
  pass_on(twin ? atb::UpdateOperationParam(static_cast<Twin&>(*twin).operation.get(), param)
               : atb::CreateOperation(param, &made));
  if constexpr (std::is_same_v<P, atb::GraphParam>) {
    for (auto& node : reader.adapters) std::ignore = node.second.release();  // now the graph's
  }
  if (!twin) twin = std::make_shared<Twin>(made);
  static_cast<Twin&>(*twin).branches = std::move(reader.adapters);
}

template <class... P>
constexpr auto configurers(const std::tuple<P...>* /*kinds*/) {
  return std::array{configure_as<P>...};
}

}  // namespace

void configure_twin(size_t kind, std::span<const Field> fields,
                    std::shared_ptr<AnyOperation>& twin) {
  configurers(static_cast<const Params*>(nullptr))[kind](fields, twin);
}

int init_lcal_thread(Lcal::LcalComm& comm, std::string_view uid) {
  return comm.InitThread(std::string(uid));
}

Characters print_lcal_dfx(const Lcal::LcalComm& comm) { return characters_of(comm.PrintDFX()); }

ge::KernelLaunchInfo create_ccu_task(const gert::ExeResGenerationContext* context,
                                     const std::vector<std::string_view>& groups) {
  return ge::KernelLaunchInfo::CreateCcuTask(
      context, std::vector<std::string>(groups.begin(), groups.end()));
}

}  // namespace tutti::cann
