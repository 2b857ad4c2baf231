#include "base/settings.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.hpp"
#include "base/types.hpp"

namespace tutti {
namespace {

struct Variable {
  const char* name;
  const char* fallback;
  const char* meaning;

  std::string text() const {
    const std::string value = environment(name);
    return value.empty() ? fallback : value;
  }

  [[noreturn]] void refuse(const char* expected) const {
    fail_argument("{} is \"{}\". Set it to {}.", name, text(), expected);
  }

  double number(double most, const char* expected) const {
    const std::string value = text();
    const char* end = value.data() + value.size();
    double result = 0;
    const auto [stop, error] = std::from_chars(value.data(), end, result);
    if (error != std::errc() || stop != end || !(result >= 0 && result <= most)) refuse(expected);
    return result;
  }

  bool flag() const {
    if (text() != "0" && text() != "1") refuse("0 or 1");
    return text() == "1";
  }
};

constexpr Variable kTimeout{"TUTTI_TIMEOUT", "600",
                            "seconds that a call may wait without progress; 0 means for ever"};
constexpr Variable kAlgorithm{"TUTTI_ALGORITHM", "auto",
                              "auto, or force packets, one_shot, two_shot or zero_copy"};
constexpr Variable kTransport{"TUTTI_TRANSPORT", "auto", "auto, or force shm"};
constexpr Variable kJobId{"TUTTI_JOB_ID", "", "names the job, in place of the launcher's own name"};
constexpr Variable kTrace{"TUTTI_TRACE", "0", "1 records the time of each call in the history"};
constexpr Variable kMessageBuffer{"TUTTI_MESSAGE_BUFFER_MB", "256",
                                  "MiB of unreceived messages at which a rank takes in no more"};

constexpr std::array kVariables = {kTimeout, kAlgorithm, kTransport,
                                   kJobId,   kTrace,     kMessageBuffer};

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Settings Settings::from_environment() {
  const double timeout = kTimeout.number(INFINITY, "a number of seconds, or to 0 for no timeout");
  if (kTransport.text() != "auto" && kTransport.text() != "shm") {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} is \"{}\", but the only transport is shm.", kTransport.name,
         kTransport.text());
  }
  return {
      .timeout = timeout == 0 ? INFINITY : timeout,
      .algorithm = kAlgorithm.text(),
      .transport = kTransport.text(),
      .job_id = kJobId.text(),
      .trace = kTrace.flag(),
      .message_buffer_bytes =
          static_cast<size_t>(kMessageBuffer.number(1e9, "a number of MiB") * kMiB),
  };
}

std::vector<SettingInfo> describe_settings() {
  std::vector<SettingInfo> all;
  all.reserve(kVariables.size());
  for (const Variable& v : kVariables) all.push_back({v.name, v.fallback, v.meaning, v.text()});
  return all;
}

}  // namespace tutti
