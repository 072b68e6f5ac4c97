#include <iostream>

#include "ramet/cli/commands.h"
#include "ramet/cli/json.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::cli {
namespace {

constexpr auto kPatience = 5 * kj::SECONDS;

// Gives the reason for a long wait, unless it is dropped first.
kj::Promise<void> reassure(Client& client, const char* reason) {
  auto waited = client.io().provider->getTimer().afterDelay(kPatience);
  return waited.then([reason] { say(reason); }).eagerlyEvaluate(nullptr);
}

template <typename Request>
auto call_patiently(Client& client, Request& request, const char* reason) {
  const auto reassurance = reassure(client, reason);
  return client.call(request);
}

void report_state(api::VmInfo::Reader vm, Format format) {
  if (format == Format::kJson) {
    print(to_json(vm));
  } else {
    say(concat(view(vm.getId()), " is ", enum_name(vm.getState()), vm.getReason().size() > 0 ? ": " : "",
               view(vm.getReason())));
  }
}

template <typename Request>
bool is_found(Client& client, Request request) {
  try {
    client.call(request);
    return true;
  } catch (const kj::Exception& exception) {
    // A token for one repository may ask for no snapshot.
    if (const ErrorCode code = to_failure(exception).code;
        code != ErrorCode::NOT_FOUND && code != ErrorCode::PERMISSION_DENIED) {
      throw;
    }
    return false;
  }
}

enum class Thing { kVm, kSnapshot, kRepository };

// An id says what it is. A name is looked up, and one that nothing has is taken for what it looks like.
Thing thing_named(Client& client, const std::string& word) {
  if (is_whole_id(VmKind::kPrefix, word)) {
    return Thing::kVm;
  }
  if (is_whole_id(SnapshotKind::kPrefix, word)) {
    return Thing::kSnapshot;
  }
  if (is_whole_id(RepositoryKind::kPrefix, word)) {
    return Thing::kRepository;
  }
  auto snapshot = client.tenant().getSnapshotRequest();
  snapshot.setIdOrName(word);
  auto repository = client.tenant().getRepositoryRequest();
  repository.setIdOrName(word);
  if (!is_found(client, kj::mv(repository))) {
    return names_vm(word) ? Thing::kVm : Thing::kSnapshot;
  }
  if (is_found(client, kj::mv(snapshot))) {
    fail(ErrorCode::INVALID_ARGUMENT, "both a snapshot and a repository are named '", printable(word),
         "'; give the id, from `ramet ls --snapshots` or `ramet repo ls`");
  }
  return Thing::kRepository;
}

}  // namespace

bool names_vm(const std::string& id) {
  return id.starts_with(concat(VmKind::kPrefix, "-"));
}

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
    request.setExactGrace(true);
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

void set(Client& client, const std::string& vm, const Traits& traits, const Removals& removals,
         Format format) {
  if (!traits.idle_timeout && !traits.persistence && !traits.priority && !traits.egress &&
      !traits.public_ports && traits.labels.empty() && traits.grants.empty() && removals.labels.empty() &&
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

void restart(Client& client, const std::string& vm, const std::string& service, Format format) {
  auto request = client.vm(vm).restartServiceRequest();
  request.setName(service);
  call_patiently(client, request, "waiting for it to start");
  const std::string name = service.empty() ? api::DEV_SERVER_NAME.get().cStr() : service;
  if (format == Format::kJson) {
    print({{"id", vm}, {"service", name}});
  } else {
    say(concat(name, " runs again"));
  }
}

void inspect(Client& client, const std::string& id) {
  if (const Thing thing = thing_named(client, id); thing == Thing::kVm) {
    print(to_json(client.call(client.vm(id).infoRequest()).getInfo()));
  } else if (thing == Thing::kRepository) {
    print(to_json(client.call(client.repository(id).infoRequest()).getInfo()));
  } else {
    print(to_json(client.call(client.snapshot(id).infoRequest()).getInfo()));
  }
}

int remove(Client& client, const std::vector<std::string>& ids, Format format) {
  return remove_each(ids, format, [&](const std::string& id) {
    if (const Thing thing = thing_named(client, id); thing == Thing::kVm) {
      client.call(client.vm(id).deleteRequest());
    } else if (thing == Thing::kRepository) {
      client.call(client.repository(id).deleteRequest());
    } else {
      client.call(client.snapshot(id).deleteRequest());
    }
  });
}

int remove_each(const std::vector<std::string>& ids, Format format,
                const std::function<void(const std::string&)>& remove_one) {
  Json deleted = Json::array();
  for (const std::string& id : ids) {
    try {
      remove_one(id);
      deleted.push_back(id);
    } catch (...) {
      say(explain_current_failure());
    }
  }
  if (format == Format::kJson) {
    print({{"deleted", deleted}});
  }
  return deleted.size() == ids.size() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace ramet::cli
