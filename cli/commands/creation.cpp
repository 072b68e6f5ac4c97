// `ramet create`, `fork`, `snapshot` and `set`.
#include <boost/algorithm/string/replace.hpp>
#include <iostream>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/cli/specs/policy.h"
#include "ramet/cli/specs/spec_options.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

struct Removals {
  std::vector<std::string> labels;  // Their keys.
  std::vector<Message<api::RepositorySource>> grants;
  std::vector<std::string> services;
};

struct ForkOptions {
  std::optional<uint32_t> count;
  std::vector<std::string> names;
  std::vector<std::string> labels;
};

void create(Client& client, const Message<api::VmSpec>& spec, Format format) {
  const auto reassurance = std::make_shared<kj::Promise<void>>(reassure(
      client, spec->getSnapshot().size() == 0
                  ? "still starting; if this is the first VM of its size, it boots, which can take a minute"
                  : "still starting; if the snapshot has no memory, it boots, which can take a minute"));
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

void fork(Client& client, const std::string& vm, const ForkOptions& options, Format format) {
  auto request = client.vm(vm).forkRequest();
  request.setCount(options.count.value_or(std::max<size_t>(options.names.size(), 1)));
  fill_texts(request.initNames(options.names.size()), options.names);
  fill_labels(request.initLabels(options.labels.size()), options.labels);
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

Message<api::VmInfo> resize(Client& client, const std::string& vm, const SizeOptions& size) {
  // To the node, 0 means no change.
  if (size.cpus == 0U || size.memory_bytes == 0U || size.disk_bytes == 0U) {
    fail(ErrorCode::INVALID_ARGUMENT, "a VM's CPUs, memory and disk can't be 0");
  }
  auto request = client.vm(vm).resizeRequest();
  request.setCpus(size.cpus.value_or(0));
  request.setMemoryBytes(size.memory_bytes.value_or(0));
  request.setDiskBytes(size.disk_bytes.value_or(0));
  Message<api::VmInfo> info(call_patiently(client, request, "waiting for the filesystem to grow").getInfo());
  if (const auto next = info->getNextSize(); info->hasNextSize()) {
    say(concat(vm, " gets ", next.getCpus(), " vCPU and ", format_bytes(next.getMemoryBytes()),
               " of memory at its next boot: run `ramet reboot ", vm, "`"));
  }
  return info;
}

Message<api::VmInfo> update(Client& client, const std::string& vm, const Traits& traits,
                            const Removals& removals) {
  const auto services = service_grants_of(traits);
  auto request = client.vm(vm).updateRequest();
  fill_structs(request.initGrantServices(services.size()), services);
  fill_texts(request.initRevokeServices(removals.services.size()), removals.services);
  fill_policy(request.initPolicy(), traits);
  fill_labels(request.initSetLabels(traits.labels.size()), traits.labels);
  fill_texts(request.initRemoveLabels(removals.labels.size()), removals.labels);
  fill_structs(request.initGrant(traits.grants.size()), grants_of(traits));
  fill_structs(request.initRevoke(removals.grants.size()), removals.grants);
  return Message<api::VmInfo>(client.call(request).getInfo());
}

void set(Client& client, const std::string& vm, const SizeOptions& size, const Traits& traits,
         const Removals& removals, Format format) {
  const bool resizes = size.cpus || size.memory_bytes || size.disk_bytes;
  const bool updates = traits.service || traits.policy.size() + traits.labels.size() + traits.grants.size() +
                                                 removals.labels.size() + removals.grants.size() +
                                                 removals.services.size() >
                                             0;
  if (!resizes && !updates) {
    fail(ErrorCode::INVALID_ARGUMENT, "say what to change; see `ramet set --help`");
  }
  // The size comes first, so that a refusal of it leaves no new lifetime running.
  Message<api::VmInfo> info = resizes ? resize(client, vm, size) : Message<api::VmInfo>();
  try {
    info = updates ? update(client, vm, traits, removals) : info;
  } catch (const kj::Exception& exception) {
    const Failure failure = to_failure(exception);
    fail(failure.code, resizes ? "the size is set, but nothing else: " : "", failure.message);
  }
  if (format == Format::kJson) {
    print(to_json(*info));
  }
}

void add_size(Command& command, SizeOptions& size) {
  command.option("--cpus", "N", size.cpus, parse_count, "From 1 to 32")
      .option("--memory", "SIZE", size.memory_bytes, parse_size, "From 128M to 64G")
      .option("--disk", "SIZE", size.disk_bytes, parse_size, "The root filesystem, up to 1T");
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
              "The environment variable with the password or token for each URL of --grant")
      .option(
          "--grant-service", "NAME=URL", traits.service,
          [](const std::string& text) { return split_assignment("it takes NAME=URL", text); },
          "Let it call this HTTP service as http://127.0.0.1:702/service/NAME, with a key that it never sees")
      .option("--key-env", "NAME", traits.service_key, required_environment,
              "The environment variable with that service's key")
      .needs("--grant-service")
      .option("--key-header", "HEADER", traits.service_header, parse_word,
              "The header for that key, such as x-api-key (default: Authorization, with Bearer)")
      .needs("--grant-service");
}

void add_create(Parser& parser, Traits& traits) {
  auto& options = parser.hold<CreateOptions>();
  Command command = parser.add("create", "Start a VM, and print its id");
  command
      .option("--spec", "FILE", options.spec_file, parse_word,
              "A TOML file that describes it, or - for the standard input; other options override it")
      .option("--image", "NAME", options.image, parse_word,
              "One from `ramet image add`, a reference such as python:3.13, or another of the node's")
      .option("--snapshot", "ID|NAME", options.snapshot, parse_word, "Carry on from this snapshot")
      .excludes("--image")
      .option("--name", "NAME", options.name, parse_word, "A name to use in place of its id")
      .option("--user", "USER", options.user, parse_word, "The default user for its commands and files")
      .flag("--entrypoint", options.runs_entrypoint,
            "Run the image's ENTRYPOINT and CMD as the service entrypoint");
  add_size(command, options);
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

  auto& forks = parser.hold<ForkOptions>();
  parser.add("fork", "Copy a VM, with its processes, memory and disk")
      .vm(vm)
      .option("--count", "N", forks.count, parse_count,
              "How many copies, up to 1000 (default: one for each name, or 1)")
      .repeated("--name", "NAME", forks.names, parse_word, "A name for a copy; give one for each")
      .labels(forks.labels, "Give them a label, besides their parent's; may be repeated")
      .calls([&](Client& client, Format format) { fork(client, vm, forks, format); });

  auto& name = parser.hold<std::string>();
  parser.add("snapshot", "Store a VM as it is now, and print the snapshot's id")
      .vm(vm)
      .option("--name", "NAME", name, parse_word, "A name to use in place of its id")
      .labels(traits.labels, "Give it a label; may be repeated")
      .calls([&](Client& client, Format format) { snapshot(client, vm, name, traits.labels, format); });

  auto& removals = parser.hold<Removals>();
  auto& size = parser.hold<SizeOptions>();
  Command setting =
      parser.add("set", "Change a VM's size, lifetime, idle timeout, persistence, network, grants or labels");
  add_size(setting.vm(vm), size);
  add_traits(setting, traits);
  setting.repeated("--unlabel", "KEY", removals.labels, std::identity(), "Remove a label; may be repeated")
      .repeated("--revoke", "REPO|URL", removals.grants, parse_source, "End a grant; may be repeated")
      .repeated("--revoke-service", "NAME", removals.services, parse_word,
                "End a service's grant; may be repeated")
      .calls([&](Client& client, Format format) { set(client, vm, size, traits, removals, format); });
}

}  // namespace ramet::cli
