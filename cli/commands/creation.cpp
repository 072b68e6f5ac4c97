// `ramet create`, `fork`, `snapshot` and `set`.
#include <boost/algorithm/string/replace.hpp>
#include <iostream>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/cli/specs/policy.h"
#include "ramet/cli/specs/spec_options.h"

namespace ramet::cli {
namespace {

struct Removals {
  std::vector<std::string> labels;  // Their keys.
  std::vector<Message<api::RepositorySource>> grants;
};

void create(Client& client, const Message<api::VmSpec>& spec, Format format) {
  const auto reassurance = std::make_shared<kj::Promise<void>>(reassure(
      client, spec->getSnapshot().size() == 0
                  ? "still starting; if this is the first VM of its size, it boots, which can take a minute"
                  : "still starting; a snapshot without memory boots, which can take a minute"));
  auto request = client.tenant().createRequest();
  request.setSpec(*spec);
  request.setOutput(line_sink([reassurance = std::weak_ptr(reassurance)](std::string_view line) {
    // A build speaks for itself.
    if (const auto pending = reassurance.lock()) {
      *pending = nullptr;
    }
    std::cerr << plain_text(line) + "\n";
  }));
  print_new(client.call(request).getInfo(), format);
}

void fork(Client& client, const std::string& vm, uint32_t count, Format format) {
  auto request = client.vm(vm).forkRequest();
  request.setCount(count);
  const auto forked = client.call(request);
  Json forks = Json::array();
  for (const auto made : forked.getForks()) {
    if (format == Format::kJson) {
      forks.push_back(made.getInfo().getAbridged()
                          ? to_json(client.call(made.getVm().infoRequest()).getInfo())
                          : to_json(made.getInfo()));
    } else {
      std::cout << view(made.getInfo().getId()) << "\n";
    }
  }
  if (format == Format::kJson) {
    print({{"forks", forks}, {"pause_nanos", forked.getPauseNanos()}});
  } else {
    say(concat(vm, " paused for ", format_pause(forked.getPauseNanos())));
  }
}

void snapshot(Client& client, const std::string& vm, const std::string& name,
              const std::vector<std::string>& labels, Format format) {
  auto request = client.vm(vm).snapshotRequest();
  request.setName(name);
  fill_labels(request.initLabels(labels.size()), labels);
  const auto taken = client.call(request);
  if (format == Format::kJson) {
    Json info = to_json(taken.getInfo());
    info["pause_nanos"] = taken.getPauseNanos();
    print(info);
    return;
  }
  print_new(taken.getInfo(), format);
  if (taken.getPauseNanos() > 0) {
    say(concat(vm, " paused for ", format_pause(taken.getPauseNanos())));
  }
}

void set(Client& client, const std::string& vm, const Traits& traits, const Removals& removals,
         Format format) {
  if (traits.policy.empty() && traits.labels.empty() && traits.grants.empty() && removals.labels.empty() &&
      removals.grants.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "say what to change; see `ramet set --help`");
  }
  auto request = client.vm(vm).updateRequest();
  fill_policy(request.initPolicy(), traits);
  fill_labels(request.initSetLabels(traits.labels.size()), traits.labels);
  fill_texts(request.initRemoveLabels(removals.labels.size()), removals.labels);
  fill_structs(request.initGrant(traits.grants.size()), grants_of(traits));
  fill_structs(request.initRevoke(removals.grants.size()), removals.grants);
  const auto updated = client.call(request);
  if (format == Format::kJson) {
    print(to_json(updated.getInfo()));
  }
}

void add_traits(Command& command, Traits& traits) {
  for (const Trait& trait : policy_traits()) {
    const auto take = [&trait, &traits](const std::string& text) {
      traits.policy.emplace_back(
          [&trait, text](api::PolicyChange::Builder change) { trait.from_option(change, text); });
      // A mistake shows now, as a usage error.
      Message<api::PolicyChange>::build(traits.policy.back());
    };
    command.option("--" + boost::replace_all_copy(std::string(trait.key), "_", "-"), trait.type, take,
                   trait.help);
  }
  command.labels(traits.labels, "Give it a label; may be repeated")
      .repeated(
          "--grant", "REPO|URL[:write|:rewrite]", traits.grants, parse_grant,
          "Let its git read a repository, push to it, or also rewind its default branch; may be repeated")
      .option("--password-env", "NAME", traits.password, required_environment,
              "The environment variable with the password or token for each URL of --grant");
}

void add_create(Parser& parser, Traits& traits) {
  auto& options = parser.hold<CreateOptions>();
  Command command = parser.add("create", "Start a VM, and print its id");
  command
      .option("--spec", "FILE", options.spec_file, parse_word,
              "A TOML file that describes it, or - for the standard input; other options override it")
      .option("--image", "NAME", options.image, parse_word, "Another of the node's images")
      .option("--snapshot", "ID|NAME", options.snapshot, parse_word, "Carry on from this snapshot")
      .excludes("--image")
      .option("--cpus", "N", options.cpus, parse_count, "From 1 to 32")
      .option("--memory", "SIZE", options.memory_bytes, parse_size, "From 128M to 64G")
      .option("--disk", "SIZE", options.disk_bytes, parse_size, "The root filesystem, up to 1T");
  add_traits(command, traits);
  command.flag("--show-boot", options.shows_boot, "If the guest has to boot first, print its console")
      .repeated("--secret", "NAME[=VALUE]", options.secrets, parse_word,
                "Set a variable that is never cached, by default from your own; may be repeated")
      .runs([&] {
        // A mistake in the spec shows without a node.
        const auto spec = compose_spec(options, traits);
        auto io = kj::setupAsyncIo();
        Client client(io, parser.target());
        create(client, spec, parser.format());
      });
}

}  // namespace

void add_creation(Parser& parser) {
  auto& traits = parser.hold<Traits>();
  auto& vm = parser.hold<std::string>();
  add_create(parser, traits);

  auto& count = parser.hold<std::optional<uint32_t>>();
  parser.add("fork", "Copy a VM, with its processes, memory and disk")
      .vm(vm)
      .option("--count", "N", count, parse_count, "How many copies, up to 1000 (default: 1)")
      .calls([&](Client& client, Format format) { fork(client, vm, count.value_or(1), format); });

  auto& name = parser.hold<std::string>();
  parser.add("snapshot", "Store a VM as it is now, and print the snapshot's id")
      .vm(vm)
      .option("--name", "NAME", name, parse_word, "A name to use in place of its id")
      .labels(traits.labels, "Give it a label; may be repeated")
      .calls([&](Client& client, Format format) { snapshot(client, vm, name, traits.labels, format); });

  auto& removals = parser.hold<Removals>();
  Command setting = parser.add("set", "Change a VM's idle timeout, persistence, network, grants or labels");
  add_traits(setting.vm(vm), traits);
  setting.repeated("--unlabel", "KEY", removals.labels, std::identity(), "Remove a label; may be repeated")
      .repeated("--revoke", "REPO|URL", removals.grants, parse_source, "End a grant; may be repeated")
      .calls([&](Client& client, Format format) { set(client, vm, traits, removals, format); });
}

}  // namespace ramet::cli
