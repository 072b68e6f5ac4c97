#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "ramet/cli/commands/commands.h"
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

int run_command_line(int argc, char** argv) {
  std::string help = "--help";
  if (argc > 1 && argv[1] == std::string_view("help")) {
    argv[1] = help.data();
  }
  // What follows "--" is the guest's or ssh's, and no parser of ours may touch it.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  const auto is_given = [&](std::string_view word) { return std::find(argv, separator, word) != separator; };
  const bool has_tail = (is_given("exec") || is_given("ssh") || is_given("complete")) && separator != end;
  Parser parser({has_tail ? separator + 1 : end, end});
  // In the order of the man page.
  for (const auto add : {add_daemon,       add_doctor,   add_selftest,  add_node,     add_creation, add_exec,
                         add_copy,         add_ports,    add_lifecycle, add_things,   add_lists,    add_stats,
                         add_events,       add_services, add_images,    add_archives, add_sync,     add_fsck,
                         add_repositories, add_tenants,  add_nodes,     add_e2b,      add_manual}) {
    add(parser);
  }
  return parser.run(has_tail ? static_cast<int>(separator - argv) : argc, argv);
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
