#include "ramet/actors/node/handover_verdicts.h"

#include "ramet/actors/rules/queries.h"
#include "ramet/actors/vm/vm_actor.h"
#include "ramet/storage/catalog/changes/handovers.h"

namespace ramet {
namespace {

constexpr size_t kMaxWakesAtOnce = 32;

}  // namespace

Task<msg::VmPage> HandoverVerdicts::conclude(Message<msg::Conclude> request) {
  const auto handover = catalog().find_handover(view(request->getHandover()));
  if (!handover) {
    co_return {};
  }
  const bool is_committed = request->getVerdict() == records::Verdict::COMMITTED;
  std::vector<VmId> staying;
  if (const std::string_view leaving = view((*handover)->getLeaving()); is_id(VmKind::kPrefix, leaving)) {
    if (is_committed) {
      const auto leave =
          Message<msg::Leave>::build([&](auto root) { root.setHandover(request->getHandover()); });
      const auto removing = ask(vm_actor(context(), VmId(leaving)), leave);
      co_await removing;
      co_return {};
    }
    staying.emplace_back(leaving);
  }
  commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
    storage::conclude_handover(transaction, *handover, request->getVerdict());
  });
  for (const auto arrival : (*handover)->getVms()) {
    const VmId vm(arrival.getRecord().getId());
    if (is_committed) {
      log().info("{} has arrived", vm.str());
      staying.push_back(vm);
    } else {
      services().admission.release(vm);
      terminate(vm, Followers::kFail, {ErrorCode::UNAVAILABLE, concat("VM ", vm, " has not come")});
    }
  }

  std::vector<VmId> asleep = staying;
  std::vector<Task<Done>> workers;
  while (!asleep.empty() && workers.size() < kMaxWakesAtOnce) {
    workers.push_back(wake_next(asleep));
  }
  for (const auto& worker : workers) {
    co_await worker;
  }
  std::vector<Message<api::VmInfo>> infos;
  for (const VmId& vm : staying) {
    if (const auto record = catalog().find_vm(vm)) {
      infos.push_back(describe_vm(**record, catalog().node_id()));
    }
  }
  co_return Message<msg::VmPage>::build([&](auto root) { fill_structs(root.initVms(infos.size()), infos); });
}

Task<Done> HandoverVerdicts::wake_next(std::vector<VmId>& vms) {
  while (!vms.empty()) {
    const VmId vm = vms.back();
    vms.pop_back();
    co_await end_move(vm);
  }
  co_return {};
}

Task<Done> HandoverVerdicts::end_move(VmId vm) {
  const auto ending = ask(vm_actor(context(), vm), Message<msg::EndMove>());
  if (const auto failure = co_await ending.failure(); failure && failure->code != ErrorCode::NOT_FOUND) {
    log().warn("{} stays suspended after its move: {}", vm.str(), failure->message);
  }
  co_return {};
}

}  // namespace ramet
