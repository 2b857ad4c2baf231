// The extension module that is compiled for each PyTorch. It is the only translation unit, because
// every one that includes PyTorch's headers keeps the user waiting for as long again.

#include "backend.hpp"
#include "fused.hpp"
#include "lazy_tensors.hpp"
#include "moe.hpp"
#include "quantised.hpp"

namespace tutti::python {
namespace {

/// `global_ranks` is empty for the default group.
Joined join(const std::string& id_bytes, int rank, int size, int local_size,
            const std::vector<int>& global_ranks, const std::string& name, double timeout) {
  tutti_unique_id id{};
  id_bytes.copy(reinterpret_cast<char*>(id.bytes), sizeof id.bytes);
  const tutti_comm_options options{
      .struct_size = sizeof options,
      .id = &id,
      .rank = rank,
      .size = size,
      .name = name.c_str(),
      .timeout = timeout,
      .interrupted = run_signal_handlers,
      .local_size = local_size,
      .global_ranks = global_ranks.empty() ? nullptr : global_ranks.data()};
  tutti_comm* comm = nullptr;
  raise_on_failure(tutti_comm_init_with(&options, &comm));
  return {share(comm)};
}

c10::intrusive_ptr<Backend> make_backend(const std::optional<Joined>& joined, int rank, int size,
                                         double timeout, bool like_gloo, bool is_recorded) {
  return c10::make_intrusive<Backend>(joined ? joined->comm : nullptr, rank, size, timeout,
                                      Habits{like_gloo, is_recorded});
}

c10::intrusive_ptr<c10d::Backend> subgroup(Backend& parent, const std::vector<int>& ranks,
                                           double timeout) {
  const auto options = parent.getBackendOptions();
  options->timeout =
      std::chrono::milliseconds(std::isinf(timeout) ? 0 : std::llround(timeout * 1e3));
  return parent.split(nullptr, ranks, options);
}

}  // namespace
}  // namespace tutti::python

PYBIND11_MODULE(_tutti_shim, module) {
  namespace py = pybind11;
  using namespace tutti::python;
  const py::call_guard<py::gil_scoped_release> without_gil;

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "ProcessGroupTutti")
      // PyTorch calls this on the ranks outside a new group, which have nothing to do here.
      .def("perform_nocolor_split", [](Backend&, const py::object& /*device*/) {})
      .def("allow_reconfiguration",
           [](Backend& backend, const c10::intrusive_ptr<c10d::Store>& store,
              const std::string& handle) {
             backend.allow({store, handle});
           })
      // Older versions of PyTorch have these two on Gloo's class alone.
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout, without_gil)
      .def("subgroup", &subgroup, without_gil)
      .def("survivors", &Backend::survivors, without_gil)
      .def("culprit", &Backend::culprit)
      .def_property_readonly("former_ranks", &Backend::former_ranks);
  module.def("watch_ctrl_c", &CtrlC::watch);
  py::class_<Joined>(module, "Joined");  // NOLINT(bugprone-unused-raii)
  module.def("join", &join, without_gil);
  module.def("make_backend", &make_backend);
  module.def("allocate_scratch", [](bool is_on) { allocates_scratch = is_on; });
  module.def("free_kept_buffers", [] { BufferPool::of_this_process()->free_kept(); });
  module.def("pooled_tensor", [](int64_t count, at::ScalarType type) {
    return BufferPool::of_this_process()->tensor(count, at::TensorOptions(type));
  });
  module.def("prepare_for_exit", &Group::prepare_for_exit, without_gil);
  LazyTensors::pass_to_backend();
  bind_fused(module);
  Quantised::bind(module);
  Routing::bind(module);
}
