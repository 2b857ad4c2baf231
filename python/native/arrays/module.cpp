// tutti._core: the library for Python, without PyTorch. The GIL guards everything here.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <tutti/recovery.h>
#include <tutti/seal.h>
#include <tutti/table.h>

#include <exception>

#include "../call_order.hpp"
#include "operation.hpp"
#include "window.hpp"

namespace tutti::python {
namespace {

using Text = std::optional<std::string>;

const char* or_null(const Text& text) { return text ? text->c_str() : nullptr; }

template <class Plain>
nb::bytes to_bytes(const Plain& value) {
  return nb::bytes(value.bytes, sizeof value.bytes);
}

template <class Plain>
Plain from_bytes(const nb::bytes& bytes, const char* complaint) {
  Plain value{};
  if (bytes.size() != sizeof value) throw nb::value_error(complaint);
  std::memcpy(value.bytes, bytes.data(), sizeof value);
  return value;
}

tutti_unique_id id_from(const nb::bytes& bytes) {
  return from_bytes<tutti_unique_id>(bytes, "the id is not one that tutti.unique_id() made.");
}

struct Request {
  std::unique_ptr<Operation> operation;  // until its result has been delivered
  Started started;                       // second, so that it ends before the arrays go
  nb::object result = nb::none();

  bool finish_within(double seconds) {
    if (!(seconds >= 0)) throw nb::value_error("the timeout must not be negative.");
    int done = 0;
    blocking([&] { return started.test(seconds, &done); });
    if (done != 0) deliver();
    return done != 0;
  }

  /// Whether the library is done with the arrays. It never raises the request's failure.
  bool settle() {
    int done = 0;
    const tutti_status status = started.test(0, &done);
    if (done != 0 && status == TUTTI_OK) deliver();
    return done != 0;
  }

  void deliver() {
    if (const std::unique_ptr<Operation> finished = std::move(operation)) {
      if (!started.queued) finished->unpack();
      result = finished->result();
    }
  }
};

class Communicator {
 public:
  explicit Communicator(tutti_comm* comm) : comm_(share(comm)) {}

  SharedComm comm() const {
    if (!comm_) throw nb::value_error("the communicator has been closed.");
    return comm_;
  }

  template <class... Arguments>
  nb::object run(int kind, Arguments... arguments) {
    const SharedComm held = comm();
    std::optional<Operation> operation;
    Operation& made = *or_refuse(kind, [&](tutti_call_kind known) {
      return &operation.emplace(held.get(), known, arguments...);
    });
    blocking([&] {
      if (!made.is_message() && (made.has_copies() || order_.is_unpacking())) order_.await(held);
      made.pack();
      const tutti_status status = tutti_submit(held.get(), made.call(), 1, nullptr);
      if (status == TUTTI_OK) made.unpack();
      return status;
    });
    return made.result();
  }

  template <class... Arguments>
  std::shared_ptr<Request> start(int kind, Arguments... arguments) {
    const SharedComm held = comm();
    auto request = std::make_shared<Request>();
    request->operation = or_refuse(kind, [&](tutti_call_kind known) {
      return std::make_unique<Operation>(held.get(), known, arguments...);
    });
    request->started = launch(held, *request->operation);
    keep(request);
    return request;
  }

  std::shared_ptr<Communicator> split(int color, int key) const {
    const SharedComm held = comm();
    tutti_comm* child = nullptr;
    blocking([&] { return tutti_comm_split(held.get(), color, key, &child); });
    return child != nullptr ? std::make_shared<Communicator>(child) : nullptr;
  }

  std::shared_ptr<Communicator> subgroup(const std::vector<int>& ranks) const {
    const SharedComm held = comm();
    tutti_comm* child = nullptr;
    blocking([&] {
      return tutti_comm_subgroup(held.get(), ranks.data(), static_cast<int>(ranks.size()), &child);
    });
    return std::make_shared<Communicator>(child);
  }

  std::shared_ptr<Communicator> shrink(const std::vector<int>& exclude, bool abort,
                                       bool without_majority, double timeout) const {
    const SharedComm held = comm();
    const tutti_shrink_options options{
        sizeof options, exclude.data(), static_cast<int>(exclude.size()),
        (abort ? TUTTI_SHRINK_ABORT : 0) | (without_majority ? TUTTI_SHRINK_WITHOUT_MAJORITY : 0),
        timeout};
    tutti_comm* child = nullptr;
    blocking([&] { return tutti_comm_shrink(held.get(), &options, &child); });
    return child != nullptr ? std::make_shared<Communicator>(child) : nullptr;
  }

  template <auto grow_or_merge>
  std::shared_ptr<Communicator> grow(const nb::bytes& id_bytes, int count, double timeout,
                                     const Text& rendezvous) const {
    const SharedComm held = comm();
    const tutti_unique_id id = id_from(id_bytes);
    const tutti_grow_options options{sizeof options, count, timeout, or_null(rendezvous)};
    tutti_comm* child = nullptr;
    blocking([&] { return grow_or_merge(held.get(), &id, &options, &child); });
    return std::make_shared<Communicator>(child);
  }

  void close() { comm_.reset(); }

 private:
  Started launch(const SharedComm& held, Operation& operation) {
    const tutti_call* const call = operation.call();
    if (operation.is_message()) {
      operation.pack();
      return Started::now(held.get(), {call, 1});
    }
    CallOrder::Copies copies;
    if (operation.has_copies()) {
      copies = {[&operation] { operation.pack(); }, [&operation] { operation.unpack(); }};
    } else if (!order_.is_unpacking()) {
      return order_.start(held.get(), {call, 1});
    }
    return order_.queue(held, std::move(copies), [&](tutti_stream* stream) {
      return tutti_submit(held.get(), call, 1, stream);
    });
  }

  template <class Make>
  std::invoke_result_t<Make, tutti_call_kind> or_refuse(int kind, Make make) const {
    try {
      return make(static_cast<tutti_call_kind>(kind));
    } catch (const std::exception&) {
      refuse(comm().get(), static_cast<tutti_call_kind>(kind));
      throw;
    }
  }

  /// Holds a request until it ends, since Python may drop it and its arrays sooner.
  void keep(const std::shared_ptr<Request>& request) {
    started_.push_back(request);
    if (started_.size() < next_sweep_) return;
    // Moved out first, because releasing an array can run any Python code.
    for (std::shared_ptr<Request>& old : std::exchange(started_, {})) {
      if (!old->settle()) started_.push_back(std::move(old));
    }
    next_sweep_ = 2 * started_.size();
  }

  CallOrder order_;
  std::vector<std::shared_ptr<Request>> started_;
  size_t next_sweep_ = 0;
  SharedComm comm_;  // last, so that it ends the requests before their arrays go
};

nb::bytes unique_id(const Text& name) {
  tutti_unique_id id{};
  raise_on_failure(name ? tutti_unique_id_from_name(name->c_str(), &id)
                        : tutti_unique_id_create(&id));
  return to_bytes(id);
}

nb::tuple key_pair() {
  tutti_public_key public_key{};
  tutti_private_key private_key{};
  raise_on_failure(tutti_key_pair_create(&public_key, &private_key));
  return nb::make_tuple(to_bytes(public_key), to_bytes(private_key));
}

nb::bytes seal(const nb::bytes& id_bytes, const nb::bytes& key_bytes) {
  const tutti_unique_id id = id_from(id_bytes);
  const auto key = from_bytes<tutti_public_key>(key_bytes, "that is no public key.");
  tutti_sealed_id sealed{};
  raise_on_failure(tutti_unique_id_seal(&id, &key, &sealed));
  return to_bytes(sealed);
}

nb::bytes unseal(const nb::bytes& sealed_bytes, const nb::bytes& key_bytes) {
  const auto sealed = from_bytes<tutti_sealed_id>(sealed_bytes, "that is no sealed id.");
  const auto key = from_bytes<tutti_private_key>(key_bytes, "that is no private key.");
  tutti_unique_id id{};
  raise_on_failure(tutti_unique_id_unseal(&sealed, &key, &id));
  return to_bytes(id);
}

std::shared_ptr<Communicator> join(const std::optional<nb::bytes>& id_bytes, const Text& table_path,
                                   int rank, int size, const Text& name, double timeout,
                                   double setup_timeout, const Text& rendezvous, const Text& secret,
                                   const Text& host, int local_size, bool is_newcomer) {
  const tutti_unique_id id = id_bytes ? id_from(*id_bytes) : tutti_unique_id{};
  const tutti_comm_options options{.struct_size = sizeof options,
                                   .id = id_bytes ? &id : nullptr,
                                   .rank = rank,
                                   .size = size,
                                   .name = or_null(name),
                                   .timeout = timeout,
                                   .setup_timeout = setup_timeout,
                                   .interrupted = run_signal_handlers,
                                   .rendezvous = or_null(rendezvous),
                                   .secret = or_null(secret),
                                   .host = or_null(host),
                                   .local_size = local_size};
  tutti_table* table = nullptr;
  if (table_path) raise_on_failure(tutti_table_load(table_path->c_str(), &table));
  const std::unique_ptr<tutti_table, decltype(&tutti_table_destroy)> owner(table,
                                                                           tutti_table_destroy);
  tutti_comm* comm = nullptr;
  blocking([&] {
    if (is_newcomer) return tutti_comm_join(&options, &comm);
    return table != nullptr ? tutti_comm_init_from_table(table, nullptr, 0, &options, &comm)
                            : tutti_comm_init_with(&options, &comm);
  });
  return std::make_shared<Communicator>(comm);
}

nb::ndarray<nb::numpy, uint8_t> allocate(size_t bytes) {
  void* data = nullptr;
  raise_on_failure(tutti_alloc(std::max<size_t>(bytes, 1), &data));
  const nb::capsule owner(data, [](void* memory) noexcept { tutti_free(memory); });
  return {data, {bytes}, owner};
}

/// A daemon thread takes the GIL back in a destructor, ours or PyTorch's, when its call returns.
/// Python's attempt to end it there arrives as a std::terminate that has no exception behind it.
void spare_daemon_threads() {
  static const std::terminate_handler previous = std::set_terminate([] {
    if (!std::current_exception()) park_if_python_has_ended();
    previous();
  });
}

}  // namespace
}  // namespace tutti::python

NB_MODULE(_core, module) {
  using namespace tutti::python;
  using H = nb::handle;
  // A communicator in a daemon thread outlives the interpreter, and that is no mistake.
  nb::set_leak_warnings(false);
  // At exit, so that no other library's handler takes the place of ours.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(&spare_daemon_threads));

  const auto define_call = [](auto& type, const char* name, auto method) {
    const auto any = [] { return nb::arg().none(); };
    type.def(name, method, nb::arg(), any(), any(), any(), any(), any(), any(), any());
  };
  nb::class_<Communicator> communicator(module, "Communicator");
  define_call(communicator, "run", &Communicator::run<H, H, H, H, H, H, H>);
  define_call(communicator, "start", &Communicator::start<H, H, H, H, H, H, H>);
  communicator.def("split", &Communicator::split)
      .def("subgroup", &Communicator::subgroup)
      .def("shrink", &Communicator::shrink)
      .def("grow", &Communicator::grow<tutti_comm_grow>, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("merge", &Communicator::grow<tutti_comm_merge>, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def(
          "window",
          [](const Communicator& self, H array) {
            return std::make_shared<Window>(self.comm(), array);
          },
          nb::arg().none())
      .def("close", &Communicator::close)
      .def("rank", [](const Communicator& self) { return tutti_comm_rank(self.comm().get()); })
      .def("size", [](const Communicator& self) { return tutti_comm_size(self.comm().get()); })
      .def("host", [](const Communicator& self,
                      int rank) { return tutti_comm_host(self.comm().get(), rank); })
      .def("parent_rank", [](const Communicator& self,
                             int rank) { return tutti_comm_parent_rank(self.comm().get(), rank); })
      .def("check",
           [](const Communicator& self) { raise_on_failure(tutti_comm_status(self.comm().get())); })
      .def("set_timeout",
           [](const Communicator& self, double seconds) {
             raise_on_failure(tutti_comm_set_timeout(self.comm().get(), seconds));
           })
      .def("set_algorithm",
           [](const Communicator& self, const char* algorithm) {
             raise_on_failure(tutti_comm_set_algorithm(self.comm().get(), algorithm));
           })
      .def("refuse",
           [](const Communicator& self, int kind) {
             refuse(self.comm().get(), static_cast<tutti_call_kind>(kind));
           })
      .def("abort", [](const Communicator& self, const char* reason) {
        raise_on_failure(tutti_comm_abort(self.comm().get(), reason));
      });

  define_window(module);

  nb::class_<Request>(module, "Request")
      .def("finish_within", &Request::finish_within)
      .def_ro("result", &Request::result);

  const auto optional = nb::arg().none();
  module.def("join", &join, optional, optional, nb::arg(), nb::arg(), optional, nb::arg(),
             nb::arg(), optional, optional, optional, nb::arg(), nb::arg());
  module.def("unique_id", &unique_id, optional);
  module.def("key_pair", &key_pair);
  module.def("seal", &seal);
  module.def("unseal", &unseal);
  module.def("allocate", &allocate);
  module.def("version", &tutti_version);

  const std::pair<const char*, int> kinds[] = {
      {"ALL_REDUCE", TUTTI_ALL_REDUCE},
      {"REDUCE", TUTTI_REDUCE},
      {"BROADCAST", TUTTI_BROADCAST},
      {"ALL_GATHER", TUTTI_ALL_GATHER},
      {"ALL_GATHER_V", TUTTI_ALL_GATHER_V},
      {"REDUCE_SCATTER", TUTTI_REDUCE_SCATTER},
      {"REDUCE_SCATTER_V", TUTTI_REDUCE_SCATTER_V},
      {"ALL_TO_ALL", TUTTI_ALL_TO_ALL},
      {"ALL_TO_ALL_V", TUTTI_ALL_TO_ALL_V},
      {"GATHER", TUTTI_GATHER},
      {"SCATTER", TUTTI_SCATTER},
      {"BARRIER", TUTTI_BARRIER},
      {"SEND", TUTTI_SEND},
      {"RECV", TUTTI_RECV},
  };
  for (const auto& [name, kind] : kinds) module.attr(name) = kind;
}
