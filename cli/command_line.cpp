#include "ramet/cli/command_line.h"

#include <csignal>

#include "ramet/cli/command_groups.h"
#include "ramet/cli/commands.h"
#include "ramet/cli/manual.h"
#include "ramet/cli/option_values.h"
#include "ramet/cli/parser.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/node/config/units.h"

namespace ramet::cli {
namespace {

constexpr const char* kExecUsage = "write `ramet exec [OPTIONS] VM -- PROGRAM ...`, with the two dashes";

constexpr const char* kExecHelp = R"(Example: ramet exec VM -- sh -c 'echo $HOSTNAME'

The exit code is the command's, or 128 plus the signal that ended it. Otherwise: 124 timed out,
125 Ramet failed, 126 the program can't be run, 127 there is no such program.)";

constexpr const char* kCopyHelp = R"(Example: ramet cp ./app VM:/srv

Folders are copied whole, with their modes and symbolic links. If TO is a folder, the copy goes into it.
Write FOLDER/. to copy only what it holds.)";

class CommandLine {
 public:
  explicit CommandLine(std::vector<std::string> guest_argv) {
    exec_options_.argv = std::move(guest_argv);
    add_node_commands();
    add_creation();
    add_copies();
    add_exec();
    add_access();
    add_lifecycle();
    add_queries();
    add_services();
    add_storage();
    groups_.add();
    add_manual();
  }

  int run(int argc, char** argv) {
    try {
      parser_.parse(argc, argv);
    } catch (const CLI::Success& help) {
      return parser_.root()->exit(help);
    } catch (const CLI::ParseError& error) {
      const bool lacks_dashes = parser_.root()->got_subcommand("exec") && exec_options_.argv.empty();
      say(lacks_dashes ? kExecUsage : parser_.explain(error));
      return kUsageError;
    }
    return parser_.run();
  }

 private:
  CLI::App* add(const char* name, const char* summary, std::function<int()> action) {
    return parser_.add(parser_.root(), name, summary, std::move(action));
  }

  template <typename Call>
  CLI::App* add_call(const char* name, const char* summary, const Call& call) {
    return parser_.add_call(parser_.root(), name, summary, call);
  }

  CLI::App* with_vm(CLI::App* command) {
    command->add_option("VM", id_, "The VM's id")->required();
    return command;
  }

  // For a command that takes a VM and nothing else.
  void add_vm_call(const char* name, const char* summary, void (*call)(Client&, const std::string&, Format)) {
    with_vm(add_call(name, summary, [this, call](Client& client) { call(client, id_, format()); }));
  }

  static void add_labels(CLI::App* command, std::vector<std::string>& labels, const char* help) {
    command->add_option("--label", labels, help)->type_name("KEY=VALUE")->allow_extra_args(false);
  }

  void add_traits(CLI::App* command) {
    add_parsed(command, "--idle-timeout", traits_.idle_timeout, parse_duration,
               "Suspend it after so long without activity, such as 60s (0: never)")
        ->type_name("DURATION");
    add_parsed(command, "--persistence", traits_.persistence, parse_choice<api::Persistence>,
               "persistent, sticky (may be evicted) or ephemeral (deleted when it idles or stops)")
        ->type_name("KIND");
    add_parsed(command, "--priority", traits_.priority, parse_priority,
               "From 0 to 10, at first 5: of sticky VMs, the lowest is evicted first")
        ->type_name("N");
    add_parsed(command, "--egress", traits_.egress, parse_egress_option,
               "Where it may connect to: open, none, or names and ranges, such as example.com,192.0.2.0/24")
        ->type_name("POLICY");
    add_parsed(command, "--public-ports", traits_.public_ports, parse_ports,
               "Those whose previews need no token, or none")
        ->type_name("PORT,...");
    add_labels(command, traits_.labels, "Give it a label; may be repeated");
    add_repeated(
        command, "--grant", traits_.grants, parse_grant,
        "Let its git read a repository, push to it, or also rewind its default branch; may be repeated")
        ->type_name("REPO|URL[:write|:rewrite]");
    add_parsed(command, "--password-env", traits_.password, required_environment,
               "The environment variable with the password or token for each URL of --grant")
        ->type_name("NAME");
  }

  CLI::App* with_config(CLI::App* command) {
    command->add_option("--config", config_file_, "The configuration (default: RAMET_HOME/ramet.toml)")
        ->type_name("FILE");
    return command;
  }

  void add_node_commands() {
    CLI::App* starting =
        with_config(add("up", "Start a node in the background, and return when it is ready", [this] {
          up(target(), config_file_, nodes_, format());
          return EXIT_SUCCESS;
        }));
    add_parsed(starting, "--nodes", nodes_, parse_count,
               "Start etcd and a cluster of so many nodes on this host, to try it")
        ->type_name("N");
    add("down", "Suspend the node's VMs, and end it", [this] {
      down(target());
      return EXIT_SUCCESS;
    });
    with_config(add("doctor", "Say what this host offers, and what to do about it",
                    [this] { return doctor(target(), config_file_, format()); }));
    with_config(parser_.add(parser_.add_group("image", "Manage the guest images on this host"), "renew",
                            "Build them again, with today's packages and security updates", [this] {
                              renew_images(target(), config_file_);
                              return EXIT_SUCCESS;
                            }));
    CLI::App* node = with_config(add("node", "Run a node in the foreground", [this] {
      node_options_.config_file = config_file_;
      return run_node(node_options_.home.empty() ? target().home : node_options_.home, node_options_);
    }));
    node->add_option("--jail-group", node_options_.jail_group, "In place of an empty jail.group")
        ->type_name("GROUP");
    node->add_option("--home", node_options_.home)->group("");
    node->add_option("--ready-descriptor", node_options_.ready_descriptor)->group("");
    node->add_flag("--inside-emulated-host", node_options_.inside_emulated_host)->group("");
  }

  void add_creation() {
    CLI::App* creating = add("create", "Start a VM, and print its id", [this] {
      const auto spec = compose_spec(create_options_, traits_);
      return parser_.with_client([&](Client& client) { create(client, spec, format()); });
    });
    add_parsed(creating, "--spec", create_options_.spec_file, parse_word,
               "A TOML file that describes it, or - for the standard input; other options override it")
        ->type_name("FILE");
    CLI::Option* image =
        add_parsed(creating, "--image", create_options_.image, parse_word, "Another of the node's images")
            ->type_name("NAME");
    add_parsed(creating, "--snapshot", create_options_.snapshot, parse_word, "Carry on from this snapshot")
        ->type_name("ID|NAME")
        ->excludes(image);
    add_parsed(creating, "--cpus", create_options_.cpus, parse_count, "From 1 to 32")->type_name("N");
    add_parsed(creating, "--memory", create_options_.memory_bytes, parse_size, "From 128M to 64G")
        ->type_name("SIZE");
    add_parsed(creating, "--disk", create_options_.disk_bytes, parse_size, "The root filesystem, up to 1T")
        ->type_name("SIZE");
    add_traits(creating);
    creating->add_flag("--show-boot", create_options_.shows_boot,
                       "If the guest has to boot first, print its console");
    add_repeated(creating, "--secret", create_options_.secrets, parse_word,
                 "Set a variable that is never cached, by default from your own; may be repeated")
        ->type_name("NAME[=VALUE]");
  }

  void add_copies() {
    CLI::App* forking = with_vm(add_call("fork", "Copy a VM, with its processes, memory and disk",
                                         [this](Client& client) { fork(client, id_, count_, format()); }));
    add_parsed(forking, "--count", count_, parse_count, "How many copies, up to 1000 (default: 1)")
        ->type_name("N");

    CLI::App* taking =
        with_vm(add_call("snapshot", "Store a VM as it is now, and print the snapshot's id",
                         [this](Client& client) { snapshot(client, id_, name_, traits_.labels, format()); }));
    add_parsed(taking, "--name", name_, parse_word, "A name to use in place of its id")->type_name("NAME");
    add_labels(taking, traits_.labels, "Give it a label; may be repeated");
  }

  void add_lifecycle() {
    add_vm_call("suspend", "Store a VM whole and end its process; the next command wakes it", suspend);
    add_vm_call("resume", "Wake a suspended VM", resume);
    CLI::App* stopping = with_vm(add_call("stop", "Shut a VM down, and keep its disk",
                                          [this](Client& client) { stop(client, id_, grace_, format()); }));
    add_parsed(stopping, "--timeout", grace_, parse_duration,
               "Cut its power after so long (default: the node's deadlines.stop; 0: at once)")
        ->type_name("DURATION");
    add_vm_call("start", "Boot a stopped or failed VM", start);
    with_vm(add_call("rollback", "Return a VM to a snapshot, and discard what it has done since",
                     [this](Client& client) { rollback(client, id_, name_, format()); }))
        ->add_option("SNAPSHOT", name_, "Its id or name")
        ->required();

    CLI::App* setting =
        with_vm(add_call("set", "Change a VM's idle timeout, persistence, network, grants or labels",
                         [this](Client& client) { set(client, id_, traits_, removals_, format()); }));
    add_traits(setting);
    setting->add_option("--unlabel", removals_.labels, "Remove a label; may be repeated")
        ->type_name("KEY")
        ->allow_extra_args(false);
    add_repeated(setting, "--revoke", removals_.grants, parse_source, "End a grant; may be repeated")
        ->type_name("REPO|URL");

    add_call("rm", "Delete VMs, snapshots or repositories; what came from them lives on",
             [this](Client& client) { return remove(client, words_, format()); })
        ->add_option("ID", words_, "Their ids or names")
        ->required();
  }

  void add_queries() {
    CLI::App* listing = add_call("ls", "List the VMs: a table on a terminal, or else their ids",
                                 [this](Client& client) { list(client, list_options_, format()); });
    CLI::Option* snapshots =
        listing->add_flag("--snapshots", list_options_.snapshots, "List the snapshots instead");
    add_parsed(listing, "--state", list_options_.states, parse_states, "Only those in one of these states")
        ->type_name("STATE,...")
        ->excludes(snapshots);
    add_labels(listing, list_options_.labels, "Only those with this label; may be repeated");

    add_call("inspect", "Describe a VM, a snapshot or a repository in JSON",
             [this](Client& client) { inspect(client, id_); })
        ->add_option("ID", id_, "Its id or name")
        ->required();
    add_vm_call("tree", "Show a VM's fork tree", tree);

    CLI::App* following = add_call("events", "Print changes of VMs, snapshots and repositories, one a line",
                                   [this](Client& client) { events(client, event_options_, format()); });
    CLI::Option* all =
        following->add_flag("--all", event_options_.from_oldest, "Begin with the oldest that is kept");
    add_parsed(following, "--after", event_options_.after, parse_word,
               "Begin after the event with this cursor")
        ->type_name("CURSOR")
        ->excludes(all);
  }

  void add_services() {
    CLI::App* reading =
        with_vm(add_call("logs", "Print a VM's serial console, or the log of a service",
                         [this](Client& client) { logs(client, id_, log_options_, format()); }));
    CLI::Option* dev = reading->add_flag("--dev", log_options_.dev_server, "That of its dev server");
    add_parsed(reading, "--service", log_options_.service, parse_word, "That of a systemd service")
        ->type_name("NAME")
        ->excludes(dev);
    add_parsed(reading, "-n,--lines", log_options_.lines, parse_count,
               "A service's last lines (default: 1000)")
        ->type_name("N");
    reading->add_flag("-f,--follow", log_options_.follow, "Go on with a service's new lines");

    CLI::App* restarting =
        with_vm(add_call("restart", "Restart a VM's dev server, or another service",
                         [this](Client& client) { restart(client, id_, name_, format()); }));
    add_parsed(restarting, "SERVICE", name_, parse_word, "A systemd service (default: the dev server)");
  }

  void add_storage() {
    CLI::App* exporting = add_call("export", "Write a VM or a snapshot to an archive, without stopping it",
                                   [this](Client& client) { export_archive(client, id_, file_, format()); });
    exporting->add_option("ID", id_, "A VM's id, or a snapshot's id or name")->required();
    exporting->add_option("FILE", file_, "The archive, which is replaced, or - for the standard output")
        ->required();
    CLI::App* importing =
        add_call("import", "Make a VM or a snapshot from an archive, and print its id",
                 [this](Client& client) { import_archive(client, file_, name_, format()); });
    importing->add_option("FILE", file_, "The archive, or - for the standard input")->required();
    add_parsed(importing, "--name", name_, parse_word, "Another name for the snapshot")->type_name("NAME");
    add("fsck", "Check every record and every stored page", [this] { return fsck(target(), format()); });
  }

  void add_exec() {
    CLI::App* command = with_vm(add("exec", "Run a command in a VM: ramet exec VM -- PROGRAM ...", [this] {
      if (exec_options_.argv.empty()) {
        say(kExecUsage);
        return kUsageError;
      }
      return exec(target(), id_, exec_options_, format());
    }));
    command->footer(kExecHelp);
    add_parsed(command, "--timeout", exec_options_.timeout, parse_duration,
               "Kill it and all it started after this long, such as 5s (0: never)")
        ->type_name("DURATION");
    command->add_flag("-t,--terminal", exec_options_.terminal,
                      "Give it a terminal, for a shell or an editor");
    command->add_flag("-d,--detach", exec_options_.detach,
                      "Leave it running, and print its id for `ramet attach`");
    command->add_option("--user", exec_options_.user, "A name or a number (default: root)");
    command->add_option("--cwd", exec_options_.directory,
                        "The working directory (default: the spec's, or the user's home)");
    command->add_option("--env", exec_options_.environment, "Set a variable; may be repeated")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false);

    add_vm_call("ps", "List a VM's commands: a table on a terminal, or else their ids", list_commands);
    CLI::App* attaching =
        with_vm(add("attach", "Follow a detached command, as exec would; Ctrl-] leaves its terminal",
                    [this] { return exec(target(), id_, exec_options_, format()); }));
    attaching->add_option("COMMAND", exec_options_.attach_to, "Its id, from `ramet ps`")->required();
    command->get_option("--json")->description("Print JSON, with --detach");
    attaching->get_option("--json")->description("No effect: the output is the command's own");

    CLI::App* signalling =
        with_vm(add_call("kill", "Send a signal to a command in a VM",
                         [this](Client& client) { signal_command(client, id_, name_, signal_); }));
    signalling->add_option("COMMAND", name_, "Its id, from `ramet ps`")->required();
    add_parsed(signalling, "-s,--signal", signal_, parse_signal, "A name or a number (default: TERM)")
        ->type_name("SIGNAL");
  }

  void add_access() {
    CLI::App* copying = add_call("cp", "Copy a file or a folder to or from a VM", [this](Client& client) {
      return copy(client, file_, name_, exec_options_.user);
    });
    copying->footer(kCopyHelp);
    copying->add_option("FROM", file_, "PATH or VM:PATH")->required();
    copying->add_option("TO", name_, "VM:PATH or PATH")->required();
    copying->add_option("--user", exec_options_.user, "The guest's user: a name or a number (default: root)");

    CLI::App* showing =
        with_vm(add_call("url", "Print the URL of a web server in a VM", [this](Client& client) {
          revokes_ ? revoke_previews(client, id_) : url(client, id_, port_.value_or(0), lifetime_, format());
        }));
    add_parsed(showing, "PORT", port_, parse_port,
               "The port on which it listens (default: the dev server's)");
    add_parsed(showing, "--expires-in", lifetime_, parse_duration,
               "Its token's lifetime, such as 1h (default: the VM's)")
        ->type_name("DURATION");

    showing->add_flag("--revoke", revokes_, "End all the URLs that were made for this VM so far")
        ->excludes("PORT", "--expires-in");
    CLI::App* connecting = with_vm(add_call("connect", "Join the standard input and output to a port of a VM",
                                            [this](Client& client) { connect(client, id_, port_); }));
    const auto parse_port_or_ssh = [](const std::string& text) {
      return text == "ssh" ? std::nullopt : std::optional(parse_port(text));
    };
    add_parsed(connecting, "PORT", port_, parse_port_or_ssh,
               "A number, or ssh for a server that needs no key")
        ->required();

    add("ssh", "Log in to a VM with ssh: ramet ssh [USER@]VM [-- OPTIONS COMMAND]",
        [this]() -> int { ssh(target(), id_, exec_options_.argv); })
        ->add_option("VM", id_, "The VM's id, after USER@ unless that is root")
        ->required();
    add("ssh-config", "Print what lets ssh, scp, rsync and editors reach any VM by its id", [this] {
      ssh_config(target(), format());
      return EXIT_SUCCESS;
    });
  }

  // For the build and for the shells.
  void add_manual() {
    add("man-page", "", [this] {
      print_man_page(*parser_.root());
      return EXIT_SUCCESS;
    })->group("");
    add("complete", "", [this] {
      print_completions(parser_, exec_options_.argv);
      return EXIT_SUCCESS;
    })->group("");
  }

  [[nodiscard]] Target target() const { return parser_.target(); }
  [[nodiscard]] Format format() const { return parser_.format(); }

  Parser parser_;
  CommandGroups groups_{parser_};
  std::string config_file_;
  std::string id_;
  std::string name_;
  std::string file_;
  std::vector<std::string> words_;
  std::optional<std::chrono::milliseconds> grace_;
  std::chrono::milliseconds lifetime_{};
  std::optional<uint16_t> port_;
  bool revokes_ = false;
  uint8_t signal_ = SIGTERM;
  Traits traits_;
  Removals removals_;
  ListOptions list_options_;
  LogOptions log_options_;
  EventOptions event_options_;
  uint32_t count_ = 1;
  std::optional<uint32_t> nodes_;
  NodeOptions node_options_;
  CreateOptions create_options_;
  ExecOptions exec_options_;
};

}  // namespace

int run_command_line(int argc, char** argv) {
  // What follows "--" is the guest's or ssh's, and no parser of ours may touch it.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  const auto is_given = [&](std::string_view word) { return std::find(argv, separator, word) != separator; };
  const bool has_tail = (is_given("exec") || is_given("ssh") || is_given("complete")) && separator != end;
  CommandLine command_line({has_tail ? separator + 1 : end, end});
  return command_line.run(has_tail ? static_cast<int>(separator - argv) : argc, argv);
}

}  // namespace ramet::cli
