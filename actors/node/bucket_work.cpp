#include "ramet/actors/node/bucket_work.h"

#include <deque>

namespace ramet {
namespace {

using namespace std::chrono_literals;

constexpr size_t kCheckpointsAtOnce = 2;

// By then, the snapshot of a fork has been written, or never will be.
constexpr auto kStallTime = 10s;

kj::Promise<void> when_done(const std::function<void(const storage::Backlog::Done&)>& start) {
  return done(promise_of<bool>([&](const Finish<bool>& finish) {
    start([finish](const std::optional<Failure>& failure) {
      finish(failure ? Outcome<bool>(*failure) : true);
    });
  }));
}

bool is_for_bucket(records::Vm::Reader vm) {
  return !vm.getBuilds() && vm.getPolicy().getPersistence() != api::Persistence::EPHEMERAL;
}

// Of any other VM, the catalog has all already.
bool needs_checkpoint(const storage::Catalog& catalog, const VmId& id) {
  const auto vm = catalog.find_vm(id);
  return vm && is_for_bucket(**vm) && (*vm)->getTopLayer().size() > 0;
}

// The snapshot's pin reaches the bucket's sender even if the promise is dropped.
kj::Promise<void> take_checkpoint(Runtime& runtime, const VmId& vm) {
  return when_done([&](const storage::Backlog::Done& done) {
    const Finish<Envelope> keep = [&runtime, vm, done](const Outcome<Envelope>& reply) {
      if (const auto* failure = std::get_if<Failure>(&reply)) {
        done(*failure);
        return;
      }
      const SnapshotId snapshot(content_of<msg::Taken>(std::get<Envelope>(reply))->getSnapshot().getId());
      runtime.executor().post(Queue::kCommits, [&bucket = *runtime.services().bucket, vm, snapshot, done] {
        bucket.keep_checkpoint(vm, snapshot);
        done(std::nullopt);
      });
    };
    runtime.send(envelope(vm.str(), Message<msg::Capture>()), keep);
  });
}

// A VM that has gone meanwhile needs none.
Async<void> take_checkpoints(Runtime& runtime, std::deque<VmId>& vms, std::map<VmId, Failure>& failures) {
  const storage::Catalog& catalog = runtime.services().catalog;
  while (!vms.empty()) {
    const VmId vm = vms.front();
    vms.pop_front();
    if (needs_checkpoint(catalog, vm)) {
      const std::optional<Failure> failure = co_await failure_in(take_checkpoint(runtime, vm));
      if (failure && needs_checkpoint(catalog, vm)) {
        failures.emplace(
            vm, Failure{failure->code, concat("no checkpoint of ", vm, " was taken: ", failure->message)});
      }
    }
  }
}

// Also of those that have had no stored state for `stall_time`.
Async<std::map<VmId, Failure>> checkpoint_all(Runtime& runtime, std::set<VmId> wanted,
                                              std::chrono::seconds stall_time) {
  for (const std::string& vm : bucket_of(runtime).backlog().stalled(stall_time)) {
    wanted.emplace(vm);
  }
  std::deque<VmId> vms(wanted.begin(), wanted.end());
  std::map<VmId, Failure> failures;
  auto workers = kj::heapArrayBuilder<kj::Promise<void>>(kCheckpointsAtOnce);
  while (!workers.isFull()) {
    workers.add(take_checkpoints(runtime, vms, failures));
  }
  auto working = kj::joinPromises(workers.finish());
  co_await kj::mv(working);
  for (const auto& [vm, failure] : failures) {
    bucket_of(runtime).backlog().note_failure(vm.str(), failure);
  }
  co_return failures;
}

Async<void> keep_checkpointing(Runtime& runtime) {
  Services& services = runtime.services();
  const std::chrono::milliseconds interval = services.settings.bucket.checkpoint_interval;
  std::map<VmId, kj::TimePoint> due;
  std::map<VmId, Failure> failed;  // At their last checkpoint.
  for (;;) {
    co_await runtime.timer().afterDelay(to_kj(std::min<std::chrono::milliseconds>(interval / 2, 2s)));
    const kj::TimePoint now = runtime.timer().now();
    std::map<VmId, kj::TimePoint> next;
    std::set<VmId> wanted;
    for (const VmId& vm : services.admission.vms()) {
      kj::TimePoint time = due.contains(vm) ? due.at(vm) : now + to_kj(interval);
      // While the bucket fails, checkpoints would only cost the node.
      if (time <= now && !services.bucket->is_failing()) {
        wanted.insert(vm);
        time = now + to_kj(interval);
      }
      next.emplace(vm, time);
    }
    due = std::move(next);
    if (services.bucket->is_failing()) {
      continue;
    }
    const std::map<VmId, Failure> failures = co_await checkpoint_all(runtime, wanted, kStallTime);
    std::erase_if(failed,
                  [&](const auto& each) { return wanted.contains(each.first) || !due.contains(each.first); });
    for (const auto& [vm, failure] : failures) {
      services.log->warn("{}", failure.message);
      failed.insert_or_assign(vm, failure);
    }
    services.bucket->set_checkpoint_problem(failed.empty() ? "" : failed.begin()->second.message);
  }
}

Async<void> follow_standing(Runtime& runtime) {
  Services& services = runtime.services();
  for (bool was_in_doubt = false;;) {
    const std::string doubt = services.bucket->standing().doubt();
    if (std::exchange(was_in_doubt, !doubt.empty()) != !doubt.empty() && services.admission.vm_count() > 0) {
      services.log->warn("{}", doubt.empty() ? "the VMs run on" : "all VMs stand still: " + doubt);
    }
    if (was_in_doubt || runtime.host().activity.holds_for(Activity::Reason::kStanding)) {
      runtime.host().activity.hold_all(Activity::Reason::kStanding, was_in_doubt);
    }
    co_await runtime.timer().afterDelay(to_kj(services.settings.deadlines.peer / 5));
  }
}

}  // namespace

storage::BucketSync& bucket_of(Runtime& runtime) {
  if (!runtime.services().bucket) {
    fail(ErrorCode::WRONG_STATE, runtime.services().catalog.node_id(), " has no bucket; set bucket.url");
  }
  return *runtime.services().bucket;
}

kj::Promise<void> when_sent(Runtime& runtime, const std::string& subject) {
  return when_done([&](const auto& done) { bucket_of(runtime).when_sent(subject, done); });
}

kj::Promise<void> when_all_sent(Runtime& runtime, bool thorough) {
  return when_done([&](const auto& done) { bucket_of(runtime).when_all_sent(thorough, done); });
}

Async<void> sync_thing(Runtime& runtime, std::string id) {
  const storage::Catalog& catalog = runtime.services().catalog;
  std::ignore = bucket_of(runtime);
  runtime.services().require_standing();
  if (is_id(VmKind::kPrefix, id) && !is_for_bucket(*catalog.vm(VmId(id)))) {
    fail(ErrorCode::WRONG_STATE, "VM ", id,
         " is ephemeral or is still being built, and so is not sent to the bucket");
  }
  if (is_id(VmKind::kPrefix, id) && needs_checkpoint(catalog, VmId(id))) {
    auto taking = take_checkpoint(runtime, VmId(id));
    co_await kj::mv(taking);
  }
  co_await when_sent(runtime, id);
  // What the bucket has then is only that the thing is gone.
  if (catalog.tenant_of(id).empty()) {
    fail(ErrorCode::NOT_FOUND, id, " is no longer there");
  }
}

Async<void> sync_node(Runtime& runtime, bool thorough) {
  std::ignore = bucket_of(runtime);
  runtime.services().require_standing();
  const std::vector<VmId> running = runtime.services().admission.vms();
  const std::set<VmId> wanted(running.begin(), running.end());
  const std::map<VmId, Failure> failures = co_await checkpoint_all(runtime, wanted, 0s);
  co_await when_all_sent(runtime, thorough);
  if (!failures.empty()) {
    fail(failures.begin()->second.code, failures.begin()->second.message);
  }
}

kj::Promise<std::string> give_bucket_a_moment(Runtime& runtime) {
  const Services& services = runtime.services();
  if (!services.bucket || services.bucket->is_failing()) {
    const auto status = Message<api::BucketStatus>::build([&](auto root) {
      if (services.bucket) {
        services.bucket->describe(root);
      }
    });
    return std::string(status->getUnsent() > 0 ? view(status->getProblem()) : "");
  }
  return failure_in(when_sent(runtime, ""))
      .then([](const std::optional<Failure>& failure) { return failure ? failure->message : std::string(); })
      .exclusiveJoin(runtime.timer().afterDelay(to_kj(services.settings.deadlines.answer)).then([] {
        return std::string("there was no time to send them; run `ramet up`, and then `ramet sync`");
      }));
}

kj::Promise<void> tend_bucket(Runtime& runtime) {
  if (!runtime.services().bucket) {
    return kj::NEVER_DONE;
  }
  return kj::Promise<void>(keep_checkpointing(runtime)).exclusiveJoin(follow_standing(runtime));
}

}  // namespace ramet
