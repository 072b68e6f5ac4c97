#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ramet/cli/commands.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::cli {
namespace {

constexpr auto kPatience = 5 * kj::SECONDS;

// Makes a call that may take long, and says why if it does.
template <typename Request>
auto call_patiently(Client& client, Request& request, const char* reason) {
  const auto reassure = client.io()
                            .provider->getTimer()
                            .afterDelay(kPatience)
                            .then([reason] { say(reason); })
                            .eagerlyEvaluate(nullptr);
  return client.call(request);
}

void fill_policy(api::PolicyChange::Builder change, const Traits& traits) {
  if (traits.idle_timeout) {
    change.getIdleTimeout().setMillis(traits.idle_timeout->count());
  }
  if (traits.persistence) {
    change.getPersistence().setValue(*traits.persistence);
  }
  if (traits.priority) {
    change.getPriority().setValue(*traits.priority);
  }
  if (traits.egress) {
    change.getEgress().setValue(**traits.egress);
  }
  if (traits.public_ports) {
    change.getPublicPorts().setValue(kj::arrayPtr(traits.public_ports->data(), traits.public_ports->size()));
  }
}

void report_state(api::VmInfo::Reader vm, Format format) {
  if (format == Format::kJson) {
    print(to_json(vm));
  } else {
    say(concat(view(vm.getId()), " is ", enum_name(vm.getState()), vm.getReason().size() > 0 ? ": " : "",
               view(vm.getReason())));
  }
}

}  // namespace

bool names_vm(const std::string& id) {
  return id.starts_with(concat(VmKind::kPrefix, "-"));
}

std::pair<std::string, std::string> split_assignment(const char* usage, const std::string& assignment) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, usage, ", not '", printable(assignment), "'");
  }
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

void fill_labels(capnp::List<api::Label>::Builder list, const std::vector<std::string>& assignments) {
  for (unsigned index = 0; index < list.size(); ++index) {
    const auto [key, value] = split_assignment("--label takes KEY=VALUE", assignments[index]);
    list[index].setKey(key);
    list[index].setValue(value);
  }
}

void create(Client& client, const CreateOptions& options, const Traits& traits, Format format) {
  auto request = client.tenant().createRequest();
  auto spec = request.initSpec();
  if (options.cpus) {
    spec.getCpus().setCount(*options.cpus);
  }
  if (options.memory_bytes) {
    spec.getMemory().setBytes(*options.memory_bytes);
  }
  if (options.disk_bytes) {
    spec.getDisk().setBytes(*options.disk_bytes);
  }
  spec.setSnapshot(options.snapshot);
  fill_policy(spec.initPolicy(), traits);
  fill_labels(spec.initLabels(traits.labels.size()), traits.labels);
  const auto created = call_patiently(
      client, request,
      options.snapshot.empty()
          ? "still starting; if this is the first VM of its size, it boots, which can take a minute"
          : "still starting; a snapshot without memory boots, which can take a minute");
  print_new(created.getInfo(), format);
}

void fork(Client& client, const std::string& vm, uint32_t count, Format format) {
  auto request = client.vm(vm).forkRequest();
  request.setCount(count);
  const auto forked = client.call(request);
  Json forks = Json::array();
  for (const auto made : forked.getForks()) {
    if (format == Format::kJson) {
      forks.push_back(to_json(made.getInfo()));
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

void suspend(Client& client, const std::string& vm, Format format) {
  report_state(client.call(client.vm(vm).suspendRequest()).getInfo(), format);
}

void resume(Client& client, const std::string& vm, Format format) {
  report_state(client.call(client.vm(vm).resumeRequest()).getInfo(), format);
}

void stop(Client& client, const std::string& vm, std::optional<std::chrono::milliseconds> grace,
          Format format) {
  auto request = client.vm(vm).stopRequest();
  if (grace) {
    request.setGraceMillis(grace->count());
  }
  const auto stopped = call_patiently(client, request, "waiting for the guest to shut down");
  report_state(stopped.getInfo(), format);
  if (format == Format::kText &&
      stopped.getInfo().getPolicy().getPersistence() == api::Persistence::EPHEMERAL) {
    say("it was ephemeral, and is deleted");
  }
}

void start(Client& client, const std::string& vm, Format format) {
  auto request = client.vm(vm).startRequest();
  report_state(call_patiently(client, request, "waiting for the guest to boot").getInfo(), format);
}

void rollback(Client& client, const std::string& vm, const std::string& snapshot, Format format) {
  auto request = client.vm(vm).rollbackRequest();
  request.setSnapshot(snapshot);
  report_state(client.call(request).getInfo(), format);
}

void set(Client& client, const std::string& vm, const Traits& traits, const std::vector<std::string>& unlabel,
         Format format) {
  if (!traits.idle_timeout && !traits.persistence && !traits.priority && !traits.egress &&
      !traits.public_ports && traits.labels.empty() && unlabel.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "say what to change; see `ramet set --help`");
  }
  auto request = client.vm(vm).updateRequest();
  fill_policy(request.initPolicy(), traits);
  fill_labels(request.initSetLabels(traits.labels.size()), traits.labels);
  fill_texts(request.initRemoveLabels(unlabel.size()), unlabel);
  const auto updated = client.call(request);
  if (format == Format::kJson) {
    print(to_json(updated.getInfo()));
  }
}

void inspect(Client& client, const std::string& id) {
  print(names_vm(id) ? to_json(client.call(client.vm(id).infoRequest()).getInfo())
                     : to_json(client.call(client.snapshot(id).infoRequest()).getInfo()));
}

void logs(Client& client, const std::string& vm, Format format) {
  std::string text(view(bytes_of(client.call(client.vm(vm).readConsoleRequest()).getData())));
  std::erase(text, '\r');
  if (format == Format::kJson) {
    print({{"id", vm}, {"console", text}});
    return;
  }
  // The guest must not command the operator's terminal.
  std::replace_if(
      text.begin(), text.end(), [](unsigned char byte) { return byte < ' ' && byte != '\n' && byte != '\t'; },
      '?');
  std::cout << text;
}

int remove(Client& client, const std::vector<std::string>& ids, Format format) {
  Json deleted = Json::array();
  for (const std::string& id : ids) {
    try {
      if (names_vm(id)) {
        client.call(client.vm(id).deleteRequest());
      } else {
        client.call(client.snapshot(id).deleteRequest());
      }
      deleted.push_back(id);
    } catch (...) {
      say(current_failure().message);
    }
  }
  if (format == Format::kJson) {
    print({{"deleted", deleted}});
  }
  return deleted.size() == ids.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ramet::cli
