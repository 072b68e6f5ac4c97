#include <unistd.h>

#include <iostream>

#include "ramet/cli/command_line.h"
#include "ramet/cli/output.h"
#include "ramet/schema/error.h"
#include "ramet/storage/layers/file.h"

namespace ramet::cli {
namespace {

// Otherwise the first descriptor that we open would be taken for a standard one.
void open_standard_descriptors() {
  for (File null = File::open("/dev/null", O_RDWR); null.get() <= STDERR_FILENO;
       null = File::open("/dev/null", O_RDWR)) {
    null.release();
  }
}

int run(int argc, char** argv) {
  open_standard_descriptors();
  const int exit_code = run_command_line(argc, argv);
  if (!std::cout.flush() && errno != EPIPE) {
    fail_with_errno(errno, "write the output");
  }
  return exit_code;
}

}  // namespace
}  // namespace ramet::cli

int main(int argc, char** argv) {
  try {
    return ramet::cli::run(argc, argv);
  } catch (...) {
    ramet::cli::say(ramet::explain_current_failure());
    return EXIT_FAILURE;
  }
}
