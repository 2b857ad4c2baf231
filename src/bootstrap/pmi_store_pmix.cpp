// Open MPI's launchers speak PMIx. Its library is loaded on demand, so Tutti does not depend on it.

#include <dlfcn.h>
#include <pmix.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <sstream>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "bootstrap/pmi_store.hpp"
#include "bootstrap/pmix_helper.hpp"

namespace tutti {
namespace {

constexpr const char* kLibrary = "libpmix.so.2";

// The program's own copy if it has one, else the launcher's.
void* load_library(pid_t daemon) {
  if (void* loaded = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  std::ifstream mappings(fmt::format("/proc/{}/maps", daemon));
  for (std::string line; std::getline(mappings, line);) {
    if (line.find(std::string("/") + kLibrary) == std::string::npos) continue;
    if (void* loaded = dlopen(line.c_str() + line.find('/'), RTLD_NOW)) return loaded;
    break;
  }
  if (void* loaded = dlopen(kLibrary, RTLD_NOW)) return loaded;
  fail(TUTTI_ERROR_SYSTEM, "{} is not to be found", kLibrary);
}

#define TUTTI_PMIX(function) find<decltype(function)>(#function)

// The structs are filled in directly, since the header's macros may call into the library.
class Pmix {
 public:
  explicit Pmix(void* library) : library_(library) {}

  bool is_connected() const { return library_ != nullptr && TUTTI_PMIX(PMIx_Initialized)() > 0; }
  void connect() const {
    pmix_proc_t self{};
    check(TUTTI_PMIX(PMIx_Init)(&self, nullptr, 0), "PMIx_Init");
  }
  void disconnect() const { TUTTI_PMIX(PMIx_Finalize)(nullptr, 0); }

  void post(const std::string& key, const std::string& text) const {
    pmix_info_t exchange{};
    key.copy(exchange.key, sizeof exchange.key - 1);
    exchange.value.type = PMIX_STRING;
    exchange.value.data.string = const_cast<char*>(text.c_str());
    check(TUTTI_PMIX(PMIx_Publish)(&exchange, 1), "PMIx_Publish");
  }

  std::optional<std::string> read(const std::string& key) const {
    pmix_pdata_t exchange{};
    key.copy(exchange.key, sizeof exchange.key - 1);
    const pmix_status_t status = TUTTI_PMIX(PMIx_Lookup)(&exchange, 1, nullptr, 0);
    if (status != PMIX_ERR_NOT_FOUND) check(status, "PMIx_Lookup");
    if (exchange.value.type != PMIX_STRING || exchange.value.data.string == nullptr)
      return std::nullopt;
    const Owned<char> text(exchange.value.data.string, std::free);
    return text.get();
  }

  uint32_t number_of_job(const char* key) const {
    pmix_proc_t job{.rank = PMIX_RANK_WILDCARD};
    environment("PMIX_NAMESPACE").copy(job.nspace, sizeof job.nspace - 1);
    pmix_value_t* found = nullptr;
    check(TUTTI_PMIX(PMIx_Get)(&job, key, nullptr, 0, &found), "PMIx_Get");
    const Owned<pmix_value_t> value(found, std::free);
    if (value->type != PMIX_UINT32) fail(TUTTI_ERROR_SYSTEM, "{} is not a number", key);
    return value->data.uint32;
  }

 private:
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(void*)>;

  template <class Function>
  Function* find(const char* name) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail(TUTTI_ERROR_SYSTEM, "{} has no {}", kLibrary, name);
    return reinterpret_cast<Function*>(function);
  }

  static void check(pmix_status_t status, const char* name) {
    if (status != PMIX_SUCCESS) fail(TUTTI_ERROR_SYSTEM, "{} returned {}", name, status);
  }

  void* library_;
};

#undef TUTTI_PMIX

using Watch = std::function<void()>;

// MPI's connection is shared if there is one. Otherwise a child process asks: MPI_Init fails, or
// corrupts the heap, in a process where someone else has initialised PMIx, even in the past.
std::string ask_pmix(pid_t daemon, const Watch& watch,
                     const std::function<std::string(const Pmix&, const Watch&)>& question) {
  const Pmix of_mpi(dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD));
  if (of_mpi.is_connected()) return question(of_mpi, watch);
  const auto ask = [&] {
    const Pmix own(load_library(daemon));
    own.connect();
    std::string answer = question(own, [] {});
    own.disconnect();
    return answer;
  };
  return run_pmix_helper(ask, watch);
}

}  // namespace

std::string consult_pmix(const PmiExchange& exchange, pid_t daemon) {
  return ask_pmix(daemon, exchange.watch, [&](const Pmix& pmix, const Watch& watch) {
    return consult(pmix, {exchange.key, exchange.offer, watch});
  });
}

JobSize size_from_pmix(pid_t daemon, const Watch& watch) {
  std::istringstream answer(ask_pmix(daemon, watch, [](const Pmix& pmix, const Watch&) {
    return fmt::format("{} {}", pmix.number_of_job(PMIX_JOB_SIZE),
                       pmix.number_of_job(PMIX_LOCAL_SIZE));
  }));
  JobSize size{};
  answer >> size.ranks >> size.local_ranks;
  return size;
}

}  // namespace tutti
