// The routes that make, change and end a sandbox.

#include "ramet/actors/rules/traits.h"
#include "ramet/api/e2b/keys.h"
#include "ramet/api/e2b/network.h"
#include "ramet/api/e2b/rest.h"
#include "ramet/api/e2b/templates.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

constexpr unsigned kOk = 200;
constexpr unsigned kCreated = 201;

// The answer to a create, a connect or a fork.
Async<Json> describe_access(RestCall& call, Sandbox sandbox) {
  const std::string id = sandbox.id();
  const std::string token_id = call.caller.token->getId();
  const std::string ticket = co_await ticket_for(call.node, id, token_id);
  Json access = sandbox.describe();
  access["domain"] = call.node.site.authority();
  access["envdAccessToken"] = ticket;
  access["trafficAccessToken"] = traffic_token_for(ticket, token_id);
  co_return access;
}

// The metadata that can be labels are those too, so that Ramet's own tools show them.
TextMap labels_for(const TextMap& metadata) {
  TextMap labels = {own_label()};
  for (const auto& entry : metadata) {
    if (labels.size() < api::MAX_LABELS && !entry.first.starts_with("ramet/") &&
        can_be_label(entry.first, entry.second)) {
      labels.insert(entry);
    }
  }
  return labels;
}

// As at E2B, 0 means at once.
std::optional<uint32_t> take_timeout(Fields& request) {
  return request.number("timeout", api::MAX_WAIT_MILLIS / 1000);
}

void take_lifecycle(Fields& request, Settings& settings) {
  settings.timeout_seconds = take_timeout(request).value_or(kDefaultTimeoutSeconds);
  settings.pauses_at_timeout = request.flag("autoPause").value_or(false);
  settings.keeps_memory_at_timeout = request.flag("autoPauseMemory").value_or(true);
  if (std::optional<Fields> resumption = request.object("autoResume")) {
    settings.resumes_on_traffic = resumption->flag("enabled").value_or(false);
    resumption->finish();
  }
  if (settings.resumes_on_traffic && !(settings.pauses_at_timeout && settings.keeps_memory_at_timeout)) {
    fail(ErrorCode::INVALID_ARGUMENT, "autoResume needs autoPause, with autoPauseMemory");
  }
}

void take_spec(RestCall& call, Settings& settings, api::VmSpec::Builder spec) {
  Fields& request = call.request;
  take_lifecycle(request, settings);
  take_size(request, spec);
  settings.metadata = request.text_map("metadata");
  settings.allows_internet = request.flag("allow_internet_access").value_or(true);
  if (std::optional<Fields> network = request.object("network")) {
    take_egress(*network, settings);
    take_ingress(*network, call.node.options, settings);
    network->finish();
  }
  if (const TextMap variables = request.text_map("envVars"); !variables.empty()) {
    fill_variables(spec.initSecrets(variables.size()), variables);
  }
  request.skip("secure");  // Every sandbox is.
  request.skip("mcp");     // The SDK itself starts that program, if the template has it.
  request.finish();

  settings.add_token(call.caller.token->getId());
  const TextMap labels = labels_for(settings.metadata);
  fill_labels(spec.initLabels(labels.size()), labels);
  settings.write_with_timeout(spec.getPolicy());
  spec.getPolicy().getEgress().setValue(*egress_of(settings, call.node.default_egress));
}

// For a call that changes it.
struct HeldSandbox : FoundSandbox {
  std::shared_ptr<void> turn;
};

Async<HeldSandbox> hold_sandbox(RestCall& call) {
  const std::string key = concat(view(call.caller.token->getTenant()), "/", call.ids[0]);
  const std::shared_ptr<void> turn = co_await call.sessions.take_turn(key);
  FoundSandbox found = co_await find_sandbox(call.caller.tenant, call.ids[0]);
  co_return HeldSandbox{std::move(found), turn};
}

Async<Json> finish_fork(RestCall& call, api::Vm::Client vm, Settings settings) {
  const Sandbox sandbox = co_await restart_timeout(vm, settings);
  Json result;
  result["sandbox"] = co_await describe_access(call, sandbox);
  co_return result;
}

}  // namespace

Async<Answer> create_sandbox(RestCall& call) {
  Settings settings;
  settings.template_id = call.request.text("templateID");
  const Template origin = co_await find_template(call.node.options, call.caller.tenant, settings.template_id);
  settings.defaults = origin.defaults;
  auto request = call.caller.tenant.createRequest();
  request.setSpec(*origin.spec);
  take_spec(call, settings, request.getSpec());
  const std::string key = call.exchange.head()["Idempotency-Key"];
  request.setIdempotencyKey(key);
  // A client that gives up leaves the template's first steps running, so that its next try is quick.
  bool has_left = false;
  auto watching = failure_in(call.exchange.when_hung_up())
                      .then([&](auto&& /*how*/) { has_left = true; })
                      .eagerlyEvaluate(nullptr);
  auto created = co_await request.send();
  if (has_left && key.empty()) {
    co_await created.getVm().deleteRequest().send();
    fail(ErrorCode::INVALID_ARGUMENT, "the client has left");
  }
  const Sandbox sandbox{Message<api::VmInfo>(created.getInfo()), settings};
  Json access = co_await describe_access(call, sandbox);
  co_return Answer{kCreated, std::move(access)};
}

Async<Answer> show_sandbox(RestCall& call) {
  FoundSandbox found = co_await find_sandbox(call.caller.tenant, call.ids[0]);
  const Settings& settings = found.sandbox.settings;
  Json detail = co_await describe_access(call, found.sandbox);
  detail["allowInternetAccess"] =
      settings.allows_internet && !found.sandbox.info->getPolicy().getEgress().isNone();
  detail["network"] = describe_network(settings, call.node.options);
  detail["lifecycle"]["autoResume"] = settings.resumes_on_traffic;
  detail["lifecycle"]["onTimeout"] = settings.pauses_at_timeout ? "pause" : "kill";
  if (found.sandbox.is_paused()) {
    const api::VmState state = found.sandbox.info->getState();
    detail["pauseMode"] =
        state == api::VmState::STOPPED || state == api::VmState::FAILED ? "filesystem" : "full";
  }
  co_return Answer{kOk, std::move(detail)};
}

Async<Answer> kill_sandbox(RestCall& call) {
  FoundSandbox found = co_await find_sandbox(call.caller.tenant, call.ids[0]);
  co_await found.vm.deleteRequest().send();
  co_return Answer();
}

Async<Answer> set_timeout(RestCall& call) {
  const std::optional<uint32_t> seconds = take_timeout(call.request);
  call.request.finish();
  if (!seconds) {
    fail(ErrorCode::INVALID_ARGUMENT, "the request lacks its timeout");
  }
  HeldSandbox found = co_await hold_sandbox(call);
  if (found.sandbox.is_paused()) {
    fail(ErrorCode::NOT_FOUND, "sandbox '", call.ids[0], "' is paused; connect to it first");
  }
  found.sandbox.settings.timeout_seconds = *seconds;
  co_await restart_timeout(found.vm, found.sandbox.settings);
  co_return Answer();
}

Async<Answer> pause_sandbox(RestCall& call) {
  const bool keeps_memory = call.request.flag("memory").value_or(true);
  call.request.finish();
  HeldSandbox found = co_await hold_sandbox(call);
  // From here on it takes no request, and its timeout can't delete it. If the node ends before the pause, or
  // Ramet's own API wakes it later, its timeout pauses it.
  Settings settings = found.sandbox.settings;
  settings.was_paused = true;
  auto marking = found.vm.updateRequest();
  settings.write(marking.getPolicy());
  marking.getPolicy().getAfterLifetime().setValue(api::LifetimeEnd::SUSPEND);
  co_await marking.send();
  call.sessions.note_pause(call.ids[0]);
  // One whose guest has powered off or crashed needs that mark too.
  if (found.sandbox.is_paused()) {
    fail(ErrorCode::WRONG_STATE, "sandbox '", call.ids[0], "' is paused already");
  }

  auto pausing = keeps_memory ? done(found.vm.suspendRequest().send()) : done(found.vm.stopRequest().send());
  if (const std::optional<Failure> failure = co_await failure_in(kj::mv(pausing)); failure) {
    co_await restart_timeout(found.vm, found.sandbox.settings);
    fail(failure->code, failure->message);
  }
  co_return Answer();
}

Async<Answer> connect_to_sandbox(RestCall& call) {
  const uint32_t seconds = take_timeout(call.request).value_or(kDefaultTimeoutSeconds);
  const bool keeps_memory = call.request.flag("memory").value_or(true);
  call.request.finish();
  HeldSandbox found = co_await hold_sandbox(call);
  Sandbox sandbox = found.sandbox;
  Settings settings = sandbox.settings;
  const bool is_new_token = settings.add_token(call.caller.token->getId());
  const bool was_paused = sandbox.is_paused();
  const int64_t wanted_end = unix_nanos_now() + int64_t{seconds} * 1'000'000'000;
  if (was_paused || wanted_end > sandbox.info->getExpiresUnixNanos()) {
    settings.timeout_seconds = seconds;
    if (was_paused && !keeps_memory) {
      co_await found.vm.stopRequest().send();
    }
    auto changing = was_paused ? kj::Promise<Sandbox>(resume_sandbox(found.vm, settings))
                               : kj::Promise<Sandbox>(restart_timeout(found.vm, settings));
    sandbox = co_await kj::mv(changing);
  } else if (is_new_token) {
    auto request = found.vm.updateRequest();
    settings.write(request.initPolicy());
    co_await request.send();
  }
  Json access = co_await describe_access(call, sandbox);
  co_return Answer{was_paused ? kCreated : kOk, std::move(access)};
}

Async<Answer> fork_sandbox(RestCall& call) {
  const uint32_t count = call.request.number("count").value_or(1);
  const uint32_t seconds = take_timeout(call.request).value_or(kDefaultTimeoutSeconds);
  call.request.finish();
  FoundSandbox parent = co_await find_sandbox(call.caller.tenant, call.ids[0]);
  Settings settings = parent.sandbox.settings;
  settings.timeout_seconds = seconds;
  settings.was_paused = false;
  settings.add_token(call.caller.token->getId());

  auto request = parent.vm.forkRequest();
  request.setCount(count);
  request.setIdempotencyKey(call.exchange.head()["Idempotency-Key"]);
  auto forked = co_await request.send();
  auto finishing = kj::heapArrayBuilder<kj::Promise<Json>>(forked.getForks().size());
  for (const auto fork : forked.getForks()) {
    finishing.add(finish_fork(call, fork.getVm(), settings).catch_([](kj::Exception&& exception) {
      const Failure failure = to_failure(exception);
      return Json{{"error", {{"code", status_for(failure.code)}, {"message", failure.message}}}};
    }));
  }
  auto finished = kj::joinPromises(finishing.finish()).then([](kj::Array<Json> each) {
    return Json(std::vector<Json>(each.begin(), each.end()));
  });
  Json results = co_await kj::mv(finished);
  co_return Answer{kCreated, std::move(results)};
}

Async<Answer> update_network(RestCall& call) {
  HeldSandbox found = co_await hold_sandbox(call);
  Settings& settings = found.sandbox.settings;
  take_egress(call.request, settings);
  settings.allows_internet = call.request.flag("allow_internet_access").value_or(true);
  call.request.finish();
  auto request = found.vm.updateRequest();
  settings.write(request.getPolicy());
  request.getPolicy().getEgress().setValue(*egress_of(settings, call.node.default_egress));
  co_await request.send();
  co_return Answer();
}

}  // namespace ramet::e2b
