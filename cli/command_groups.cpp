#include "ramet/cli/command_groups.h"

#include "ramet/cli/commands/nodes.h"
#include "ramet/cli/option_values.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/node/certificates.h"
#include "ramet/node/config/units.h"

namespace ramet::cli {
namespace {

constexpr const char* kRevisionHelp = "A branch, a tag or a commit (default: the default branch)";
constexpr const char* kLifetimeHelp = "The token's lifetime, up to 365d (default: 30d; 0: for ever)";

constexpr const char* kUrlHelp = R"help(Example: git clone "$(ramet repo url app)"

Each call makes a token for this repository alone, which `ramet token revoke` ends.)help";

constexpr const char* kTokenHelp = R"(Example: RAMET_TOKEN=$(ramet token create --tenant acme) ramet ls

Without --admin, --vm or --repo, the token may do all that its tenant may.)";

Message<api::Grant> parse_hosted_grant(const std::string& text) {
  auto grant = parse_grant(text);
  if (!grant->getSource().isHosted()) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be a hosted repository, not a URL");
  }
  return grant;
}

}  // namespace

void CommandGroups::add() {
  CLI::App* repositories = parser_.add_group("repo", "Host git repositories, and read them");
  add_repositories(repositories);
  add_repository_url(repositories);
  add_repository_readers(repositories);
  add_tenants(parser_.add_group("tenant", "Make tenants, and set their quotas"));
  add_tokens(parser_.add_group("token", "Make and revoke tokens"));
  parser_.add_call(parser_.root(), "usage", "Show what a tenant and each of its VMs have used",
                   [this](Client& client) { usage(client, format()); });
  parser_.add_call(parser_.add_group("cache", "Manage the cached steps of specs"), "clear",
                   "Forget a tenant's cached steps, so that they run again",
                   [this](Client& client) { clear_cache(client, format()); });
  add_cluster();
}

void CommandGroups::add_cluster() {
  CLI::App* root = parser_.root();
  parser_.add_call(root, "nodes", "List the cluster's nodes: a table on a terminal, or else their ids",
                   [this](Client& client) { list_nodes(client, format()); });

  CLI::App* showing = parser_.add_call(
      root, "console", "Print the address of the web console, which logs you in", [this](Client& client) {
        print_console_url(client, omits_token_ ? std::nullopt : std::optional(console_lifetime_), format());
      });
  CLI::Option* lifetime = add_parsed(showing, "--expires-in", console_lifetime_, parse_duration,
                                     "Its token's lifetime (default: 12h)")
                              ->type_name("DURATION");
  showing->add_flag("--no-token", omits_token_, "Make no token; the page then asks for one")
      ->excludes(lifetime);

  CLI::App* migrating =
      parser_.add_call(root, "migrate", "Move a VM to another node, while it runs", [this](Client& client) {
        undoes_ ? cancel_migration(client, name_) : migrate(client, name_, node_, format());
      });
  migrating->footer("Ctrl-C cancels it too.");
  migrating->add_option("VM", name_, "The VM's id")->required();
  CLI::Option* target =
      add_parsed(migrating, "--to", node_, parse_word, "From `ramet nodes` (default: the best one)")
          ->type_name("NODE");
  migrating->add_flag("--cancel", undoes_, "Cancel its migration")->excludes(target);

  CLI::App* draining = parser_.add_call(
      root, "drain", "Move all VMs, snapshots and repositories off a node",
      [this](Client& client) { undoes_ ? undrain(client, node_) : drain(client, node_, format()); });
  draining->add_option("NODE", node_, "From `ramet nodes`")->required();
  draining->add_flag("--undo", undoes_, "Let it take VMs again");

  CLI::App* forgetting =
      parser_.add_call(root, "forget", "Remove a node that is down from the cluster", [this](Client& client) {
        forget_node(client, node_, abandons_ ? api::Admin::Contents::ABANDON : api::Admin::Contents::NONE);
      });
  forgetting->add_option("NODE", node_, "From `ramet nodes`")->required();
  forgetting->add_flag("--abandon", abandons_, "Forget its VMs, snapshots and repositories too");

  CLI::App* certifying = parser_.add(
      root, "certify", "Make a node's certificate, and the cluster's authority if need be", [this] {
        std::cout << certify(name_, names_).string() << "\n";
        return EXIT_SUCCESS;
      });
  certifying->footer(
      "Prints the folder to give that host as cluster.certificates. The authority's key stays in DIRECTORY.");
  add_parsed(certifying, "DIRECTORY", name_, parse_word, "Where the authority is kept")->required();
  certifying->add_option("HOST", names_, "The node's names and addresses")->required();
  certifying->get_option("--json")->description("No effect");
}

CLI::App* CommandGroups::with_repository(CLI::App* command) {
  command->add_option("REPO", place_.repository, "The repository's name or id")->required();
  return command;
}

void CommandGroups::add_repositories(CLI::App* group) {
  CLI::App* creating =
      parser_.add_call(group, "create", "Make a repository, and print its id",
                       [this](Client& client) { create_repository(client, name_, origin_, format()); });
  add_parsed(creating, "NAME", name_, parse_word, "A name to use in place of its id");
  CLI::Option* fork = add_parsed(creating, "--fork", origin_.fork, parse_repository_name,
                                 "Copy the branches and tags of a hosted repository")
                          ->type_name("REPO");
  CLI::Option* from =
      add_parsed(creating, "--from", origin_.url, parse_git_url, "Copy them from another server")
          ->type_name("URL")
          ->excludes(fork);
  add_parsed(creating, "--password-env", origin_.password, required_environment,
             "The environment variable with that server's password or token")
      ->type_name("NAME")
      ->needs(from);

  parser_.add_call(group, "ls", "List the repositories: a table on a terminal, or else their ids",
                   [this](Client& client) { list_repositories(client, format()); });
  parser_
      .add_call(group, "rm", "Delete repositories; their forks and clones live on",
                [this](Client& client) { return remove_repositories(client, names_, format()); })
      ->add_option("REPO", names_, "Their names or ids")
      ->required();
}

void CommandGroups::add_repository_url(CLI::App* group) {
  CLI::App* command = with_repository(parser_.add_call(
      group, "url", "Print a URL with which git clones and pushes",
      [this](Client& client) { repository_url(client, place_.repository, git_url_, format()); }));
  command->footer(kUrlHelp);
  CLI::Option* bare =
      command->add_flag("--no-token", git_url_.without_token, "Make no token; git will ask for one");
  add_parsed(command, "--access", git_url_.access, parse_choice<api::Access>,
             "read or write (default: write)")
      ->type_name("ACCESS")
      ->excludes(bare);
  add_parsed(command, "--expires-in", git_url_.lifetime, parse_duration, kLifetimeHelp)
      ->type_name("DURATION")
      ->excludes(bare);
}

void CommandGroups::add_repository_readers(CLI::App* group) {
  with_repository(
      parser_.add_call(group, "branches", "List the branches: a table on a terminal, or else their names",
                       [this](Client& client) { list_branches(client, place_.repository, format()); }));

  CLI::App* logging = with_repository(
      parser_.add_call(group, "log", "List the newest commits: a table on a terminal, or else their ids",
                       [this](Client& client) { list_commits(client, place_, commit_count_, format()); }));
  logging->add_option("REVISION", place_.revision, kRevisionHelp);
  logging->add_option("--path", place_.path, "Only those that changed this")->type_name("PATH");
  add_parsed(logging, "--count", commit_count_, parse_count, "How many (default: 100; 0: all)")
      ->type_name("N");

  CLI::App* listing = with_repository(
      parser_.add_call(group, "tree", "List a directory: a table on a terminal, or else the names",
                       [this](Client& client) { list_tree(client, place_, format()); }));
  listing->add_option("PATH", place_.path, "The directory (default: the root)");
  listing->add_option("--revision", place_.revision, kRevisionHelp);

  CLI::App* showing = with_repository(
      parser_.add_call(group, "show", "Print a file", [this](Client& client) { show_file(client, place_); }));
  showing->add_option("PATH", place_.path, "From the repository's root")->required();
  showing->add_option("--revision", place_.revision, kRevisionHelp);
  showing->get_option("--json")->description("No effect: the output is the file's own");

  CLI::App* comparing = with_repository(
      parser_.add_call(group, "diff", "Print what a revision changed, as a patch",
                       [this](Client& client) { show_diff(client, place_, base_, format()); }));
  comparing->add_option(
      "REVISION", place_.revision,
      "A branch, a tag or a commit, or main...fix for what fix has changed since it left main");
  comparing->add_option("--base", base_, "What to compare it with (default: its first parent)")
      ->type_name("REVISION");
  comparing->get_option("--json")->description("List the changed files in JSON instead");

  with_repository(
      parser_.add_call(group, "overwritten", "List what pushes have deleted or rewound in the last 30 days",
                       [this](Client& client) { list_overwritten(client, place_.repository, format()); }));
  with_repository(
      parser_.add_call(group, "restore", "Put back what a push has deleted or rewound",
                       [this](Client& client) { restore_ref(client, place_.repository, name_, format()); }))
      ->add_option("ID", name_, "From `ramet repo overwritten`")
      ->required();
}

void CommandGroups::add_tenants(CLI::App* group) {
  CLI::App* setting =
      parser_.add_call(group, "set", "Make a tenant, or change its quota",
                       [this](Client& client) { set_tenant(client, name_, quota_, format()); });
  setting->footer("0 is no limit. What is left out stays as it is.");
  setting->add_option("NAME", name_, "Small letters, digits and dashes")->required();
  add_parsed(setting, "--vms", quota_.vms, parse_count, "Its VMs, in any state")->type_name("N");
  add_parsed(setting, "--cpus", quota_.cpus, parse_count, "The vCPUs of those that run")->type_name("N");
  add_parsed(setting, "--memory", quota_.memory_bytes, parse_size, "The memory of those that run")
      ->type_name("SIZE");
  add_parsed(setting, "--storage", quota_.stored_bytes, parse_size,
             "Its VMs, snapshots, cached steps and repositories")
      ->type_name("SIZE");

  parser_.add_call(group, "ls", "List the tenants: a table on a terminal, or else their names",
                   [this](Client& client) { list_tenants(client, format()); });
  parser_
      .add_call(group, "rm", "Delete tenants that have no VM, snapshot or repository",
                [this](Client& client) { return remove_tenants(client, names_, format()); })
      ->add_option("NAME", names_, "Their names")
      ->required();
}

void CommandGroups::add_tokens(CLI::App* group) {
  CLI::App* creating = parser_.add_call(group, "create", "Make a token, and print its secret",
                                        [this](Client& client) { create_token(client, token_, format()); });
  creating->footer(kTokenHelp);
  CLI::Option* admin = creating->add_flag("--admin", token_.admin, "For the node and all its tenants");
  CLI::Option* vm =
      add_parsed(creating, "--vm", token_.vm, parse_word, "To use one VM")->type_name("VM")->excludes(admin);
  add_parsed(creating, "--repo", token_.repository, parse_hosted_grant,
             "To read one repository, or also to push to it")
      ->type_name("REPO[:write]")
      ->excludes(admin, vm);
  add_parsed(creating, "--expires-in", token_.lifetime, parse_duration, kLifetimeHelp)->type_name("DURATION");
  creating->add_option("--description", token_.description, "A note for `ramet token ls`");
  creating->add_flag("--standalone", token_.standalone,
                     "As an administrator, let it outlive the token that you use now");

  parser_.add_call(group, "ls", "List the tokens: a table on a terminal, or else their ids",
                   [this](Client& client) { list_tokens(client, format()); });
  parser_
      .add_call(group, "revoke", "End tokens, on open connections too",
                [this](Client& client) { return revoke_tokens(client, names_, format()); })
      ->add_option("ID", names_, "Their ids, from `ramet token ls`")
      ->required();
}

}  // namespace ramet::cli
