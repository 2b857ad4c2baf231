#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

namespace tutti::test {

struct Outcome {
  int status;
  std::string output;  ///< standard output and error together

  std::vector<std::string> sorted_lines() const {
    std::vector<std::string> lines;
    std::istringstream stream(output);
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
    std::sort(lines.begin(), lines.end());
    return lines;
  }
};

/// Runs a bash script in an empty directory, with the built `tutti` on its PATH. It returns only
/// when every process that holds the script's output has ended.
inline Outcome shell(const std::string& script) {
  setenv("TEST_SCRIPT", script.c_str(), 1);
  setenv("TEST_BIN", TUTTI_BIN_DIR, 1);
  // NOLINTNEXTLINE(bugprone-command-processor): running a script is the point
  FILE* pipe = popen(R"(dir=$(mktemp -d) && cd "$dir" || exit
      PATH="$TEST_BIN:$PATH" timeout -k 5 120 bash -c "$TEST_SCRIPT" 2>&1 </dev/null
      status=$?; rm -r "$dir"; exit $status)",
                     "r");
  std::string output;
  char buffer[4096];
  while (const size_t got = std::fread(buffer, 1, sizeof buffer, pipe)) output.append(buffer, got);
  const int status = pclose(pipe);
  return {WEXITSTATUS(status), output};
}

inline void expect_failure(const std::string& script, int status, const std::string& message) {
  const Outcome outcome = shell(script);
  EXPECT_EQ(outcome.status, status) << script;
  EXPECT_THAT(outcome.output, testing::HasSubstr(message)) << script;
}

}  // namespace tutti::test
