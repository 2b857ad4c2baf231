#include <unistd.h>

#include "base/error.hpp"
#include "commands/commands.hpp"

namespace tutti::cli {

// The work is the Python package's, whose own `tutti` command does it without coming here.
void add_build_torch(CLI::App& app, Invocation& /*invocation*/) {
  app.add_subcommand("build-torch", "Compile the PyTorch backend now, instead of at first use")
      ->footer("It needs the Python package tutti-ccl, and prints where the result is kept.")
      ->callback([] {
        execlp("python3", "python3", "-m", "tutti", "build-torch", nullptr);
        fail_errno("run python3");
      });
}

}  // namespace tutti::cli
