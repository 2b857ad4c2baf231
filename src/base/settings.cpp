#include "base/settings.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <sstream>

#include "base/error.hpp"
#include "base/number.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

struct Range {
  double least;
  double most;
  bool whole;
  const char* in_words;
};

constexpr Range kFlag{0, 1, true, "0 or 1"};

struct Variable {
  const char* name;
  const char* fallback;
  const char* meaning;
  std::optional<Range> range;  // if it is a number

  std::string text() const {
    const std::string value = environment(name);
    return value.empty() ? fallback : value;
  }

  double number() const {
    if (!range) fail_argument("{} is not a numeric setting.", name);
    const std::string value = text();
    const double result = parse_number<double>(value).value_or(NAN);
    if (!(result >= range->least && result <= range->most) ||
        (range->whole && result != std::floor(result))) {
      fail_argument("{} is \"{}\". Set it to {}.", name, value, range->in_words);
    }
    return result;
  }
};

constexpr Variable kTimeout{
    "TUTTI_TIMEOUT", "600", "seconds that a call may wait without progress; 0 means for ever",
    Range{0, INFINITY, false, "a number of seconds, or to 0 for no timeout"}};
constexpr Variable kAlgorithm{"TUTTI_ALGORITHM", "auto",
                              "auto, or force packets, one_shot, two_shot, tree, zero_copy, "
                              "doubling, halving, bruck, direct or direct_mapped"};
constexpr Variable kPrograms{"TUTTI_PROGRAMS", "",
                             "files of programs to register, with colons between"};
constexpr Variable kTuning{"TUTTI_TUNING", "", "the table of algorithms that `tutti tune` wrote"};
constexpr Variable kThreads{"TUTTI_THREADS", "1",
                            "threads that share a rank's work in a large collective",
                            Range{1, 64, true, "a whole number from 1 to 64"}};
constexpr Variable kStaging{
    "TUTTI_STAGING", "auto",
    "auto measures how to stage; or force memcpy, prefetching or streaming"};
constexpr Variable kSingleCopy{
    "TUTTI_SINGLE_COPY", "auto",
    "auto measures whether to read a peer's ordinary buffers directly; or force 0 or 1"};
constexpr Variable kTransport{"TUTTI_TRANSPORT", "auto",
                              "auto, or force shm, tcp or ucx between all ranks"};
constexpr Variable kNetwork{"TUTTI_NETWORK", "tcp", "tcp or ucx: the transport between hosts"};
constexpr Variable kRendezvous{"TUTTI_RENDEZVOUS", "",
                               "rank 0's host, or host:port, in place of the launcher's"};
constexpr Variable kSecret{"TUTTI_SECRET", "", "what a connection must prove that it knows"};
constexpr Variable kKeyFile{"TUTTI_KEY_FILE", "",
                            "the secret of jobs that have no other, in place of "
                            "~/.config/tutti/key"};
constexpr Variable kEncrypt{"TUTTI_ENCRYPT", "1",
                            "1 encrypts TCP between machines, always also on loopback; 0 does not"};
constexpr Variable kInterface{"TUTTI_INTERFACE", "",
                              "the network interface to use, by name or address"};
constexpr Variable kHost{"TUTTI_HOST", "", "a label; ranks whose labels differ share no memory"};
constexpr Variable kDeterministic{
    "TUTTI_DETERMINISTIC", "1",
    "changes no result, since every algorithm reduces in the same order", kFlag};
constexpr Variable kJobId{"TUTTI_JOB_ID", "", "names the job, in place of the launcher's own name"};
constexpr Variable kTrace{"TUTTI_TRACE", "0", "1 records the times, phases and waits of calls",
                          kFlag};
constexpr Variable kTraceDir{"TUTTI_TRACE_DIR", "",
                             "a folder in which to record them for `tutti trace`"};
constexpr Variable kTraceSize{
    "TUTTI_TRACE_MB", "8", "MiB of a rank's trace of one communicator; the oldest events make room",
    Range{0.01, 1024, false, "a number of MiB from 0.01 to 1024"}};
constexpr Variable kCheck{"TUTTI_CHECK", "0",
                          "1 checks each user's program and kernel at its first launch; CCU "
                          "kernels are checked unless it is set to 0",
                          kFlag};
constexpr Variable kLog{"TUTTI_LOG", "0", "1 prints every error to standard error as well", kFlag};
constexpr Variable kMessageBuffer{"TUTTI_MESSAGE_BUFFER_MB", "256",
                                  "MiB of unreceived messages that a rank keeps; then senders wait",
                                  Range{0, 1e9, false, "a number of MiB"}};
constexpr Variable kMatmulLibrary{
    "TUTTI_MATMUL_LIBRARY", "",
    "the file of oneDNN or of a CBLAS, in place of the first one found"};
constexpr Variable kCudaModule{"TUTTI_CUDA_MODULE", "",
                               "the file of the CUDA module, in place of the one beside libtutti"};
constexpr Variable kCudaRoute{
    "TUTTI_CUDA_ROUTE", "auto",
    "auto goes by the links between a host's cards; or force peer or host"};
constexpr Variable kDeviceCount{"TUTTI_DEVICE_COUNT", "8",
                                "how many devices the CANN interfaces report",
                                Range{1, kMaxHostRanks, true, "a whole number from 1 to 128"}};
constexpr Variable kDeviceMemory{"TUTTI_DEVICE_MEMORY_MB", "0",
                                 "MiB that a process may take of each such device; 0 sets no limit",
                                 Range{0, 1e9, true, "a whole number of MiB"}};
constexpr Variable kSocName{"TUTTI_SOC_NAME", "Ascend910B1", "the chip that they report"};
constexpr Variable kStrict{
    "TUTTI_STRICT", "0", "1 makes the CANN interfaces refuse all that they cannot show to be right",
    kFlag};

constexpr std::array kVariables = {
    kTimeout,      kAlgorithm, kPrograms, kTuning,        kThreads,       kStaging,
    kSingleCopy,   kTransport, kNetwork,  kRendezvous,    kSecret,        kKeyFile,
    kEncrypt,      kInterface, kHost,     kDeterministic, kJobId,         kTrace,
    kTraceDir,     kTraceSize, kCheck,    kLog,           kMessageBuffer, kDeviceCount,
    kDeviceMemory, kSocName,   kStrict,   kCudaModule,    kCudaRoute,     kMatmulLibrary};

Transport transport_in(const Variable& variable, std::string_view choices) {
  constexpr std::array<std::string_view, 4> kNames = {"auto", "shm", "tcp", "ucx"};
  const std::string text = variable.text();
  const auto* name = std::ranges::find(kNames, text);
  if (name == kNames.end() || choices.find(text) == std::string_view::npos) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} is \"{}\". Set it to {}.", variable.name, text, choices);
  }
  return static_cast<Transport>(name - kNames.begin());
}

Encryption encryption_in(const Variable& variable) {
  constexpr std::array<std::string_view, 3> kNames = {"0", "1", "always"};
  const std::string text = variable.text();
  const auto* name = std::ranges::find(kNames, text);
  if (name == kNames.end()) {
    fail_argument("{} is \"{}\". Set it to 0, 1 or always.", variable.name, text);
  }
  return static_cast<Encryption>(name - kNames.begin());
}

// The index of the variable's value among `names`, or nothing for "auto".
template <class Choice, size_t kCount>
std::optional<Choice> forced_by(const Variable& variable,
                                const std::array<const char*, kCount>& names) {
  const std::string text = variable.text();
  if (text == "auto") return std::nullopt;
  const auto* name = std::ranges::find(names, text);
  if (name == names.end()) {
    fail_argument("{} is \"{}\". Set it to auto, or to one of: {}.", variable.name, text,
                  fmt::join(names, ", "));
  }
  return static_cast<Choice>(name - names.begin());
}

std::vector<std::string> split_paths(const std::string& list) {
  std::vector<std::string> paths;
  std::istringstream stream(list);
  for (std::string path; std::getline(stream, path, ':');) {
    if (!path.empty()) paths.push_back(path);
  }
  return paths;
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Settings Settings::from_environment() {
  // Those that are read elsewhere, or not at all, must not hide a misspelt value either.
  for (const Variable& variable : kVariables) {
    if (variable.range) variable.number();
  }
  const double timeout = kTimeout.number();
  const Transport transport = transport_in(kTransport, "auto, shm, tcp or ucx");
  const Transport network = transport_in(kNetwork, "tcp or ucx");
  const auto route = forced_by<int>(kCudaRoute, std::array{"peer", "host"});
  return {
      .timeout = timeout == 0 ? INFINITY : timeout,
      .algorithm = kAlgorithm.text(),
      .program_files = split_paths(kPrograms.text()),
      .tuning_file = kTuning.text(),
      .threads = static_cast<int>(kThreads.number()),
      .staging = forced_by<CopyMethod>(kStaging, kCopyMethodNames),
      .single_copy = forced_by<bool>(kSingleCopy, std::array{"0", "1"}),
      .job_id = kJobId.text(),
      .trace = kTrace.number() != 0 || !kTraceDir.text().empty(),
      .trace_folder = kTraceDir.text(),
      .trace_bytes = static_cast<size_t>(kTraceSize.number() * kMiB),
      .check = kCheck.number() != 0,
      .message_buffer_bytes = static_cast<size_t>(kMessageBuffer.number() * kMiB),
      .transport = transport,
      .network = transport >= Transport::tcp ? transport : network,
      .rendezvous = kRendezvous.text(),
      .secret = kSecret.text(),
      .key_file = kKeyFile.text(),
      .encryption = encryption_in(kEncrypt),
      .interface = kInterface.text(),
      .host = kHost.text(),
      .cuda_route = route ? static_cast<ForcedRoute>(*route + 1) : ForcedRoute::automatic,
  };
}

double numeric_setting(std::string_view name) {
  for (const Variable& variable : kVariables) {
    if (name == variable.name) return variable.number();
  }
  fail_argument("there is no setting {}. `tutti info` lists them.", name);
}

bool logs_errors() { return kLog.text() == "1"; }

std::vector<SettingInfo> describe_settings() {
  std::vector<SettingInfo> all;
  all.reserve(kVariables.size());
  for (const Variable& v : kVariables) {
    const bool hidden = std::string_view(v.name) == kSecret.name && !v.text().empty();
    all.push_back({v.name, v.fallback, v.meaning, hidden ? "(hidden)" : v.text()});
  }
  return all;
}

}  // namespace tutti
