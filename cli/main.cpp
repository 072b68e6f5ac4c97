#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "ramet/cli/commands.h"
#include "ramet/cli/units.h"
#include "ramet/schema/error.h"

namespace ramet::cli {

void say(const std::string& line) {
  std::cerr << "ramet: " + line + "\n";
}

namespace {

constexpr int kUsageError = 2;

constexpr const char* kEnvironmentHelp = R"(Environment:
  RAMET_HOME      The node's state directory (default: ~/.local/state/ramet)
  RAMET_ADDRESS   HOST:PORT of a node to reach over TLS instead
  RAMET_TOKEN     The token for it
  RAMET_CA_FILE   The authority that signed its certificate, if not one of the system's)";

constexpr const char* kExecUsage = "write `ramet exec [OPTIONS] VM -- PROGRAM ...`, with the two dashes";

constexpr const char* kExecHelp = R"(Example: ramet exec VM -- sh -c 'echo $HOSTNAME'

The exit code is the command's, or 128 plus the signal that ended it. Otherwise: 124 timed out,
125 Ramet failed, 126 the program can't be run, 127 there is no such program.)";

class CommandLine {
 public:
  explicit CommandLine(std::vector<std::string> guest_argv) {
    exec_options_.argv = std::move(guest_argv);
    app_.set_version_flag("--version", "ramet " RAMET_VERSION);
    app_.footer(kEnvironmentHelp);
    app_.require_subcommand(0, 1);
    app_.add_flag("--json", json_, "Print JSON");
    add_node_commands();
    add_vm_commands();
    add_exec();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return app_.exit(help);
    } catch (const CLI::ParseError& error) {
      if (app_.got_subcommand("exec") && exec_options_.argv.empty()) {
        say(kExecUsage);
      } else if (app_.get_subcommands().empty() && !app_.remaining().empty()) {
        say(concat("there is no command '", printable(app_.remaining().front()), "'; see `ramet --help`"));
      } else {
        say(concat(printable(error.what()), "; see `ramet --help`"));
      }
      return kUsageError;
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return kUsageError;
    }
    return actions_.at(app_.get_subcommands().front())();
  }

 private:
  CLI::App* add(const char* name, const char* summary, std::function<int()> action) {
    CLI::App* command = app_.add_subcommand(name, summary);
    command->footer("");
    command->add_flag("--json", json_, "Print JSON");
    actions_[command] = std::move(action);
    return command;
  }

  // For a command that talks to a node, and succeeds unless it throws.
  CLI::App* add_call(const char* name, const char* summary, const std::function<void(Client&)>& call) {
    return add(name, summary, [this, call] {
      auto io = kj::setupAsyncIo();
      Client client(io, Target::from_environment());
      call(client);
      return exit_code_;
    });
  }

  CLI::App* with_vm(CLI::App* command) {
    command->add_option("VM", vm_, "The VM's id")->required();
    return command;
  }

  CLI::App* with_config(CLI::App* command) {
    command->add_option("--config", config_file_, "The configuration (default: RAMET_HOME/ramet.toml)")
        ->type_name("FILE");
    return command;
  }

  template <typename Value, typename Parse>
  static CLI::Option* add_quantity(CLI::App* command, const char* name, Value& value, Parse parse,
                                   const char* help) {
    const auto store = [name, &value, parse](const std::string& text) {
      try {
        value = parse(text);
      } catch (...) {
        throw CLI::ValidationError(name, current_failure().message);
      }
    };
    return command->add_option_function<std::string>(name, store, help);
  }

  void add_node_commands() {
    with_config(add("up", "Start a node in the background, and return when it is ready", [this] {
      up(Target::from_environment(), config_file_, format());
      return EXIT_SUCCESS;
    }));
    add("down", "Suspend the node's VMs, and end it", [] {
      down(Target::from_environment());
      return EXIT_SUCCESS;
    });
    with_config(add("doctor", "Say what this host offers, and what to do about it",
                    [this] { return doctor(Target::from_environment(), config_file_, format()); }));
    CLI::App* node = with_config(add("node", "Run a node in the foreground", [this] {
      node_options_.config_file = config_file_;
      return run_node(Target::from_environment().home, node_options_);
    }));
    node->add_option("--ready-descriptor", node_options_.ready_descriptor)->group("");
    node->add_flag("--inside-emulated-host", node_options_.inside_emulated_host)->group("");
  }

  void add_vm_commands() {
    CLI::App* creating = add_call("create", "Start a VM, and print its id",
                                  [this](Client& client) { create(client, create_options_, format()); });
    add_quantity(creating, "--cpus", create_options_.cpus, parse_count, "From 1 to 32")->type_name("N");
    add_quantity(creating, "--memory", create_options_.memory_bytes, parse_size, "From 128M to 64G")
        ->type_name("SIZE");
    add_quantity(creating, "--disk", create_options_.disk_bytes, parse_size, "The root filesystem, up to 1T")
        ->type_name("SIZE");

    CLI::App* forking = with_vm(add_call("fork", "Copy a running VM, with its processes, memory and disk",
                                         [this](Client& client) { fork(client, vm_, count_, format()); }));
    add_quantity(forking, "--count", count_, parse_count, "How many copies, up to 1000 (default: 1)")
        ->type_name("N");

    add_call("ls", "List the VMs: a table on a terminal, or else their ids",
             [this](Client& client) { list(client, format()); });
    with_vm(add_call("inspect", "Describe a VM in JSON", [this](Client& client) { inspect(client, vm_); }));
    with_vm(
        add_call("tree", "Show a VM's fork tree", [this](Client& client) { tree(client, vm_, format()); }));
    with_vm(add_call("logs", "Print a VM's serial console",
                     [this](Client& client) { logs(client, vm_, format()); }));
    add_call("rm", "Delete VMs; their forks live on",
             [this](Client& client) { exit_code_ = remove(client, vms_, format()); })
        ->add_option("VM", vms_, "The VMs' ids")
        ->required();
  }

  void add_exec() {
    CLI::App* command = with_vm(add("exec", "Run a command in a VM: ramet exec VM -- PROGRAM ...", [this] {
      if (exec_options_.argv.empty()) {
        say(kExecUsage);
        return kUsageError;
      }
      return exec(Target::from_environment(), vm_, exec_options_);
    }));
    command->footer(kExecHelp);
    command->get_option("--json")->description("No effect: the output is the command's own");
    add_quantity(command, "--timeout", exec_options_.timeout, parse_duration,
                 "Kill it and all it started after this long, such as 5s (0: never)")
        ->type_name("DURATION");
    command->add_option("--user", exec_options_.user, "A name or a number (default: root)");
    command->add_option("--cwd", exec_options_.directory, "The working directory (default: the user's home)");
    command->add_option("--env", exec_options_.environment, "Set a variable; may be repeated")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);
  }

  [[nodiscard]] Format format() const { return json_ ? Format::kJson : Format::kText; }

  CLI::App app_{"Debian VMs that fork while they run.", "ramet"};
  std::map<const CLI::App*, std::function<int()>> actions_;
  bool json_ = false;
  std::string config_file_;
  std::string vm_;
  std::vector<std::string> vms_;
  uint32_t count_ = 1;
  NodeOptions node_options_;
  CreateOptions create_options_;
  ExecOptions exec_options_;
  int exit_code_ = EXIT_SUCCESS;
};

// Otherwise the first descriptor that we open would be taken for a standard one.
void open_standard_descriptors() {
  for (File null = File::open("/dev/null", O_RDWR); null.get() <= STDERR_FILENO;
       null = File::open("/dev/null", O_RDWR)) {
    null.release();
  }
}

int run(int argc, char** argv) {
  open_standard_descriptors();
  // What follows "--" is the guest's, and no parser of ours may touch it.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  const bool is_exec = std::find(argv, separator, std::string_view("exec")) != separator;
  CommandLine command_line({is_exec && separator != end ? separator + 1 : end, end});
  const int exit_code = command_line.run(is_exec ? static_cast<int>(separator - argv) : argc, argv);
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
    ramet::cli::say(ramet::current_failure().message);
    return EXIT_FAILURE;
  }
}
