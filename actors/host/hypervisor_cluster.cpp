// The part of the hypervisor that a node needs only in a cluster.

#include "ramet/actors/host/hypervisor.h"

namespace ramet {
namespace {

// A cluster has about as many as it has kinds of hosts.
constexpr size_t kMaxRememberedMachines = 256;

}  // namespace

Hypervisor::Answer<msg::Holdings> Hypervisor::handle(msg::CountHoldings::Reader request) {
  return cluster_ == nullptr ? Holdings() : cluster_->holdings(request.getTenant());
}

Hypervisor::Answer<msg::Done> Hypervisor::handle(msg::ClaimName::Reader request) {
  return when_done(claim_name(SnapshotKind::kPrefix, request.getTenant(), request.getName()));
}

kj::Promise<void> Hypervisor::claim_name(std::string_view kind, const std::string& tenant,
                                         const std::string& name) {
  return cluster_ == nullptr ? kj::READY_NOW : cluster_->claim_name(kind, tenant, name);
}

AgentLink& Hypervisor::lasting_agent(const VmId& vm) {
  if (vmms_.contains(vm)) {
    return agent(vm);
  }
  kj::Own<AgentLink>& awaited = awaited_[vm];
  if (awaited.get() == nullptr) {
    awaited = kj::refcounted<AgentLink>(io_, deadlines_, true);
    awaited->park();
  }
  return *awaited;
}

kj::Promise<void> Hypervisor::slow_down(const VmId& vm, unsigned factor) {
  if (factor < 2 || !vmms_.contains(vm)) {
    return kj::READY_NOW;
  }
  return link(vm).slow_down(factor).eagerlyEvaluate([](kj::Exception&& /*it_has_ended*/) {});
}

kj::Promise<void> Hypervisor::check_cpu(Bytes machine) {
  if (machine.empty() || runnable_machines_.contains(std::string(view(machine)))) {
    return kj::READY_NOW;
  }
  const auto last_words = std::make_shared<File>(make_memory_file("last-words"));
  auto ended = launcher_.check_cpu(machine, *last_words).fork();
  tasks_.add(done(ended.addBranch()));
  return within(timer_, deadlines_.answer, "the VMM did not check the CPU", ended.addBranch())
      .then([this, last_words, checked = std::string(view(machine))](int status) {
        if (status != 0) {
          fail(ErrorCode::INCOMPATIBLE, printable(parse_failure(last_words->read_all()).message));
        }
        if (runnable_machines_.size() < kMaxRememberedMachines) {
          runnable_machines_.insert(checked);
        }
      });
}

}  // namespace ramet
