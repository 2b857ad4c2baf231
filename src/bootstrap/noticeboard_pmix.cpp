// Open MPI's launcher speaks PMIx. Its library is loaded on demand, so Tutti does not depend on it.

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "base/error.hpp"
#include "bootstrap/noticeboard.hpp"

namespace tutti {
namespace {

// The little that we use of the ABI of libpmix.so.2.
constexpr const char* kLibrary = "libpmix.so.2";
constexpr uint16_t kStringType = 3;
constexpr int kNotFound = -46;

struct Value {
  uint16_t type;
  char* string;
  void* rest_of_union[2];
};
struct PmixProcess {
  char job[256];
  uint32_t rank;
};
struct Info {
  char key[512];
  uint32_t flags;
  Value value;
};
struct Published {
  PmixProcess publisher;
  char key[512];
  Value value;
};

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

class Pmix {
 public:
  explicit Pmix(void* library) : library_(library) {}

  bool is_connected() const { return library_ != nullptr && call("PMIx_Initialized") > 0; }
  void connect() const {
    PmixProcess self{};
    check(call("PMIx_Init", &self, kNoInfo, size_t{0}), "PMIx_Init");
  }
  void disconnect() const { call("PMIx_Finalize", kNoInfo, size_t{0}); }

  void post(const std::string& key, const std::string& text) const {
    Info notice{.value = {kStringType, const_cast<char*>(text.c_str())}};
    key.copy(notice.key, sizeof notice.key - 1);
    check(call("PMIx_Publish", &notice, size_t{1}), "PMIx_Publish");
  }

  std::optional<std::string> read(const std::string& key) const {
    Published notice{};
    key.copy(notice.key, sizeof notice.key - 1);
    const int status = call("PMIx_Lookup", &notice, size_t{1}, kNoInfo, size_t{0});
    if (status != kNotFound) check(status, "PMIx_Lookup");
    if (notice.value.type != kStringType || notice.value.string == nullptr) return std::nullopt;
    const std::unique_ptr<char, void (*)(void*)> text(notice.value.string, std::free);
    return text.get();
  }

 private:
  static constexpr Info* kNoInfo = nullptr;

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr ? function(arguments...) : -1;
  }

  static void check(int status, const char* name) {
    if (status != 0) fail(TUTTI_ERROR_SYSTEM, "{} returned {}", name, status);
  }

  void* library_;
};

// Answers in one packet: '+' and the text, or '-' and what went wrong.
[[noreturn]] void be_messenger(const Notice& notice, pid_t daemon, int answer_to) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::string answer;
  try {
    const Pmix pmix(load_library(daemon));
    pmix.connect();
    answer = '+' + consult(pmix, {notice.key, notice.offer, [] {}});
    pmix.disconnect();
  } catch (const std::exception& error) {
    answer = std::string("-") + error.what();
  }
  _exit(write(answer_to, answer.data(), answer.size()) > 0 ? 0 : 1);
}

// An MPI_Init fails, or corrupts the heap, in a process where someone else has initialised PMIx,
// whether or not they have finalised it since. So a child does it for us. Its departure would end
// an MPI_Init's fence early, but no rank gets that far before all have met.
std::string send_messenger(const Notice& notice, pid_t daemon) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) fail_errno("make a pipe");
  // Not Descriptors, which a child closes.
  const auto close_end = [](const int* end) { close(*end); };
  const std::unique_ptr<int, decltype(close_end)> reading(&ends[0]);
  std::unique_ptr<int, decltype(close_end)> writing(&ends[1]);
  pid_t child = fork();
  if (child < 0) fail_errno("start a process");
  if (child == 0) be_messenger(notice, daemon, *writing);
  writing.reset();

  const auto reap = [](const pid_t* pid) {
    while (waitpid(*pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  };
  const std::unique_ptr<pid_t, decltype(reap)> reaper(&child);
  try {
    for (pollfd readable{.fd = *reading, .events = POLLIN}; poll(&readable, 1, 10) <= 0;)
      notice.watch();
  } catch (...) {
    kill(child, SIGKILL);
    throw;
  }
  std::string answer(PIPE_BUF, '\0');
  answer.resize(std::max<ssize_t>(read(*reading, answer.data(), answer.size()), 0));
  if (answer.starts_with('+')) return answer.substr(1);
  fail(TUTTI_ERROR_SYSTEM, "{}", answer.empty() ? "PMIx crashed" : answer.substr(1));
}

}  // namespace

std::string consult_pmix(const Notice& notice, pid_t daemon) {
  // A rank has one connection at a time, so MPI's is shared.
  const Pmix of_mpi(dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD));
  return of_mpi.is_connected() ? consult(of_mpi, notice) : send_messenger(notice, daemon);
}

}  // namespace tutti
