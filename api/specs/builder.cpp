#include "ramet/api/specs/builder.h"

#include "ramet/actors/core/task.h"
#include "ramet/actors/rules/grants.h"
#include "ramet/actors/rules/queries.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/api/specs/rules.h"
#include "ramet/api/specs/temporary_vm.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

using Request = Message<msg::Create>;

// A cached step may be evicted, or turn out damaged, before its VM runs.
constexpr unsigned kMaxAttempts = 3;

// The spec of the VM that runs the steps. It may only read repositories, and has no secrets, no services and
// no name.
Message<api::VmSpec> for_steps(api::VmSpec::Reader spec) {
  return Message<api::VmSpec>(spec).with([&](api::VmSpec::Builder root) {
    auto policy = root.initPolicy();
    policy.getIdleTimeout().setMillis(0);
    if (spec.getBuildEgress().isValue()) {
      policy.getEgress().setValue(spec.getBuildEgress().getValue());
    } else if (spec.getPolicy().getEgress().isValue()) {
      policy.getEgress().setValue(spec.getPolicy().getEgress().getValue());
    }
    label_as_build(root);
    root.disownName();
    root.initSecrets(0);
    root.initServiceGrants(0);
    for (auto grant : root.getGrants()) {
      grant.setAccess(api::Access::READ);
    }
    for (auto checkout : root.getRecipe().getRepositories()) {
      checkout.getGrant().setAccess(api::Access::READ);
    }
  });
}

// The steps get no grant that is not in their hash.
Request with_grants_of_steps(const Request& request, const Plan& plan) {
  std::vector<Message<api::Grant>> kept;
  for (const auto grant : request->getSpec().getGrants()) {
    if (grant.getSource().isHosted() ? plan.reads_hosted_grants : plan.reads_outside_grants) {
      kept.emplace_back(grant);
    }
  }
  return request.with([&](auto root) { fill_structs(root.getSpec().initGrants(kept.size()), kept); });
}

bool may_have_secrets(const Services& services, const Request& request) {
  const std::string_view name = view(request->getSpec().getSnapshot());
  if (name.empty()) {
    return false;
  }
  const SnapshotId id(services.catalog.published(view(request->getResult().getTenant()), name)->getId());
  const storage::Manifest manifest = services.catalog.snapshot(id);
  return has_agent(manifest->getGuest()) && manifest->getGuest().getSecrets() != records::Secrets::NONE;
}

// For a VM that is to have another size than its snapshot. It has only what differs.
std::optional<Resize> resize_for(const Services& services, const Request& request) {
  const auto spec = request->getSpec();
  if (spec.getSnapshot().size() == 0 ||
      (spec.getCpus().isDefault() && spec.getMemory().isDefault() && spec.getDisk().isDefault())) {
    return std::nullopt;
  }
  const std::string tenant = request->getResult().getTenant();
  const storage::VmRecord traits = resolve_traits(services, tenant, spec);
  const storage::SnapshotInfo snapshot = services.catalog.published(tenant, view(spec.getSnapshot()));
  const auto wanted = traits->getSize();
  const auto stored = snapshot->getSize();
  const auto resize = Resize::build([&](auto root) {
    root.setCpus(wanted.getCpus() == stored.getCpus() ? 0 : wanted.getCpus());
    root.setMemoryBytes(wanted.getMemoryBytes() == stored.getMemoryBytes() ? 0 : wanted.getMemoryBytes());
    root.setDiskBytes(wanted.getDiskBytes() == stored.getDiskBytes() ? 0 : wanted.getDiskBytes());
  });
  return resize->getCpus() + resize->getMemoryBytes() + resize->getDiskBytes() > 0 ? std::optional(resize)
                                                                                   : std::nullopt;
}

Base describe_base(const Services& services, const Request& request) {
  const auto spec = request->getSpec();
  const std::string tenant = request->getResult().getTenant();
  const auto traits = resolve_traits(services, tenant, *for_steps(spec));
  const kj::Array<capnp::word> egress = capnp::canonicalize(traits->getPolicy().getEgress());
  const auto size = traits->getSize();
  Base base;
  base.may_have_secrets = may_have_secrets(services, request);
  base.resize = resize_for(services, request);
  for (const auto grant : traits->getGrants()) {
    const auto info = grant.getInfo();
    (info.isHosted() ? base.hosted_grants : base.outside_grants) +=
        concat(" ", view(info.isHosted() ? info.getHosted() : info.getOutside()));
  }
  if (!services.settings.preview_url.empty()) {
    base.hosted_url =
        concat(PreviewSite::parse(services.settings.preview_url).git_origin(), "/", tenant, "/");
  }
  base.name =
      concat(spec.getSnapshot().size() > 0
                 ? std::string(services.catalog.published(tenant, view(spec.getSnapshot()))->getId())
                 : services.guest(tenant, view(spec.getImage())).edition(services.settings.cpu_kind()),
             " ", size.getCpus(), " ", size.getMemoryBytes(), " ", size.getDiskBytes(), " ",
             view(bytes_of(egress.asBytes())));
  return base;
}

Async<void> run_and_cache(Runtime& runtime, TemporaryVm& temporary, std::span<const Step> steps, size_t first,
                          std::shared_ptr<StepLog> log) {
  const IdempotentResult created = co_await temporary.when_created();
  const VmId vm(created->getVms()[0].getId());
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    log->begin_step(
        concat("[", index + 1, "/", steps.size(), "] ", step.name, index < first ? " (cached)" : ""));
    if (index >= first) {
      co_await run_step(runtime, vm, step, log);
      const auto caching = Message<msg::CacheStep>::build([&](auto root) { root.setHash(step.hash); });
      co_await runtime.ask_vm(vm, caching);
    }
  }
}

Async<void> run_own(Runtime& runtime, VmId vm, std::span<const Step> steps, std::shared_ptr<StepLog> log) {
  KJ_DEFER(log->close());
  for (const Step& step : steps) {
    log->begin_step("[this VM] " + step.name);
    co_await run_step(runtime, vm, step, log);
  }
}

}  // namespace

Async<IdempotentResult> Builder::create(Request request, OptionalSink output) {
  // The answer doesn't wait for the sink's.
  KJ_DEFER(if (output) { end_sink(*output).detach([](kj::Exception&& /*the_caller_is_gone*/) {}); });
  const IdempotentResult blank(request->getResult());
  const Idempotency::Claim claim = co_await runtime_.host().idempotency.claim(blank);
  if (claim.earlier) {
    co_return *claim.earlier;
  }
  const Plan plan = co_await make_plan(request);
  const Request for_build = with_grants_of_steps(request, plan);
  kj::Promise<void> showing_boot = kj::READY_NOW;
  if (output && request->getSpec().getShowsBoot()) {
    showing_boot = runtime_.host()
                       .templates.follow_boots(request->getResult().getTenant(), *output)
                       .eagerlyEvaluate([](kj::Exception&& /*the_caller_reads_no_more*/) {});
  }
  for (unsigned attempt = 1;; ++attempt) {
    const size_t cached = count_cached(request->getResult().getTenant(), plan.cached);
    size_t reached = cached;
    try {
      if (cached < plan.cached.size()) {
        const auto shared = join_build(for_build, plan.cached);
        auto watching = watch_steps(runtime_, shared->outcome.addBranch(), shared->log, output);
        co_await kj::mv(watching);
        reached = plan.cached.size();
      }
      co_return co_await start(request, plan, claim.hold, output);
    } catch (...) {
      if (attempt == kMaxAttempts || current_failure().code == ErrorCode::STEP_FAILED ||
          current_failure().code == ErrorCode::QUOTA_EXCEEDED ||
          count_cached(request->getResult().getTenant(), plan.cached) >= reached) {
        throw;
      }
    }
  }
}

Async<Plan> Builder::make_plan(Request request) {
  const auto spec = request->getSpec();
  const std::string tenant = request->getResult().getTenant();
  require_valid_recipe(spec);
  if (!spec.hasRecipe() && !spec.hasSecrets() && !may_have_secrets(services_, request) &&
      !resize_for(services_, request)) {
    co_return Plan();
  }
  // What is wrong with the rest of the spec shows before any step has run.
  std::ignore = resolve_traits(services_, tenant, spec);
  services_.catalog.require_free_vm_name(tenant, view(spec.getName()));
  std::vector<Source> sources;
  std::vector<kj::Promise<Revision>> lookups;
  for (const auto checkout : spec.getRecipe().getRepositories()) {
    const auto grant = resolve_grant(services_.catalog, tenant, checkout.getGrant());
    sources.push_back({grant, {}});
    if (grant->getInfo().isHosted()) {
      const auto record = services_.catalog.repository(tenant, view(grant->getInfo().getHosted()));
      lookups.push_back(
          repositories_.resolve_checkout(RepositoryInfo(record->getInfo()), checkout.getRevision()));
    } else {
      lookups.push_back(repositories_.resolve(tenant, remote_of(*grant, services_.catalog.vault()),
                                              checkout.getRevision()));
    }
  }
  for (size_t index = 0; index < sources.size(); ++index) {
    sources[index].revision = co_await kj::mv(lookups[index]);
  }
  co_return plan_steps(spec, sources, describe_base(services_, request), services_.settings.deadlines);
}

// Up to the last one that is cached, whether or not those before it still are.
size_t Builder::count_cached(capnp::Text::Reader tenant, const std::vector<Step>& steps) const {
  size_t count = steps.size();
  while (count > 0 && !services_.catalog.find_cached_step(view(tenant), steps[count - 1].hash)) {
    --count;
  }
  return count;
}

std::shared_ptr<Builder::Build> Builder::join_build(const Request& request, const std::vector<Step>& steps) {
  std::erase_if(builds_,
                [](const auto& entry) { return entry.second.expired() || entry.second.lock()->is_over; });
  std::weak_ptr<Build>& known =
      builds_[concat(view(request->getResult().getTenant()), "/", steps.back().hash)];
  auto shared = known.lock();
  if (!shared) {
    known = shared = std::make_shared<Build>();
    shared->outcome = build(request, steps, shared->log)
                          .attach(kj::defer([&over = shared->is_over] { over = true; }))
                          .fork();
  }
  return shared;
}

Async<void> Builder::build(Request request, std::vector<Step> steps, std::shared_ptr<StepLog> log) {
  KJ_DEFER(log->close());
  const size_t cached = count_cached(request->getResult().getTenant(), steps);
  TemporaryVm temporary(runtime_, request.with([&](auto root) {
    root.setSpec(*for_steps(request->getSpec()));
    root.setCached(cached > 0 ? steps[cached - 1].hash : "");
  }));
  auto running = failure_in(run_and_cache(runtime_, temporary, steps, cached, log));
  const std::optional<Failure> failure = co_await kj::mv(running);
  co_await temporary.remove();
  if (failure) {
    fail(failure->code, failure->message);
  }
}

Async<IdempotentResult> Builder::start(Request request, Plan plan, std::shared_ptr<void> hold,
                                       OptionalSink& output) {
  if (!plan.cached.empty()) {
    request = request.with([&](auto root) { root.setCached(plan.cached.back().hash); });
  }
  if (plan.own.empty()) {
    co_return co_await runtime_.ask_node<records::IdempotentResult>(request, hold);
  }
  TemporaryVm temporary(runtime_, request);
  const IdempotentResult created = co_await temporary.when_created();
  const VmId vm(created->getVms()[0].getId());
  const auto log = std::make_shared<StepLog>();
  auto running = failure_in(watch_steps(runtime_, run_own(runtime_, vm, plan.own, log), log, output));
  if (const std::optional<Failure> failure = co_await kj::mv(running); failure) {
    co_await temporary.remove();
    fail(failure->code, failure->message);
  }

  const auto finishing = Message<msg::FinishBuild>::build([&](auto root) {
    root.setSecrets(request->getSpec().getSecrets().size() > 0 ? records::Secrets::SOME
                                                               : records::Secrets::NONE);
    root.setResult(request->getResult());
    root.getResult().initVms(1).setWithCaveats(
        0, *describe_vm(*services_.catalog.vm(vm), services_.catalog.node_id()));
  });
  // From here on the VM may have its result, even if this call is cancelled.
  temporary.keep();
  auto recording = failure_in(done(runtime_.ask_vm(vm, finishing, hold)));
  if (const std::optional<Failure> failure = co_await kj::mv(recording); failure) {
    co_await temporary.remove();
    fail(failure->code, failure->message);
  }
  co_return IdempotentResult(finishing->getResult());
}

}  // namespace ramet
