// Lets lazily conjugated and negated tensors reach the backend as they are.
//
// PyTorch's dispatcher hands an operator a resolved clone of such a tensor, and copies it back only
// if the operator's schema says that it writes. Those of c10d do not say so, and a collective's
// result would be lost with the clone.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"

namespace tutti::python {

class LazyTensors {
 public:
  static void pass_to_backend() {
    pass<c10::DispatchKey::Conjugate>();
    pass<c10::DispatchKey::Negative>();
  }

 private:
  using Arguments = std::span<c10::IValue>;

  template <c10::DispatchKey Key>
  static void pass() {
    // Never freed, since calls may come until the process ends.
    auto& library = *new torch::Library(torch::Library::IMPL, "c10d", Key, __FILE__, __LINE__);
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (name.getNamespace() != "c10d") continue;
      const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
      if (!op || op->schema().is_mutable() || op->hasKernelForDispatchKey(Key)) continue;
      library.impl(toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<call<Key>>());
    }
  }

  /// Other backends get clones, as they would without us.
  template <c10::DispatchKey Key>
  static void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const Arguments arguments = std::span(*stack).last(op.schema().arguments().size());
    const c10::DeviceType device =
        c10::dispatchKeyToDeviceType(c10::toRuntimePerBackendFunctionalityKey(
            c10::DispatchKey::Dense, keys.highestBackendKey()));
    if (!goes_to_tutti(arguments, device)) {
      std::ranges::for_each(arguments, resolve);
    }
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, Key), stack);
  }

  static bool goes_to_tutti(Arguments arguments, c10::DeviceType device) {
    const auto& type = c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>();
    return std::ranges::any_of(arguments, [&](const c10::IValue& argument) {
      return argument.isCustomClass() && argument.type() == type &&
             argument.toCustomClass<c10d::ProcessGroup>()->getBackend(device)->getBackendName() ==
                 Backend::kName;
    });
  }

  static void resolve(c10::IValue& argument) {
    const auto resolved = [](const at::Tensor& lazy) { return lazy.resolve_conj().resolve_neg(); };
    if (argument.isTensor()) {
      argument = resolved(argument.toTensor());
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> tensors = argument.toTensorVector();
      std::ranges::transform(tensors, tensors.begin(), resolved);
      argument = tensors;
    }
  }
};

}  // namespace tutti::python
