#include "ramet/cluster/moving/placement.h"

namespace ramet {
namespace {

// Below this, what a node lacks weighs less than its free memory.
constexpr uint64_t kNegligibleBytes = 32 * kMiB;

Need build_need(const storage::CatalogReader& catalog, api::VmSize::Reader size, capnp::Text::Reader disk,
                const std::optional<SnapshotId>& snapshot) {
  const std::string memory = snapshot ? catalog.base_memory(*snapshot) : "";
  return Need::build([&](peer::Need::Builder root) {
    root.setMemoryBytes(size.getMemoryBytes());
    root.setRuns(true);
    auto chains = root.initChains(2);
    unsigned index = 0;
    for (const auto& chain : {catalog.chain(view(disk)), catalog.chain(memory)}) {
      fill_structs(chains.init(index++, chain.size()), chain);
    }
    if (snapshot && (!memory.empty() || !catalog.snapshot(*snapshot)->getDurable())) {
      const auto whole = catalog.machine(*snapshot);
      root.setMachine(data_of(Message<saved::Machine>::build([&](auto machine) {
                                machine.setVersion(whole->getVersion());
                                machine.setCpuModel(whole->getCpuModel());
                                if (whole->getVcpus().size() > 0) {
                                  machine.initVcpus(1).setWithCaveats(0, whole->getVcpus()[0]);
                                }
                              }).bytes()));
    }
  });
}

}  // namespace

uint64_t missing_bytes(const storage::CatalogReader& catalog, peer::Need::Reader need) {
  uint64_t all = 0;
  for (const auto chain : need.getChains()) {
    uint64_t missing = 0;
    for (const auto layer : chain) {
      const auto own = catalog.find_layer(LayerId(layer.getId()));
      const bool is_needed = need.getRuns() || !storage::is_dropped(layer);
      missing = own && !storage::is_dropped(**own) ? 0 : missing + (is_needed ? layer.getStoredBytes() : 0);
    }
    all += missing;
  }
  return all;
}

Need need_of(const storage::CatalogReader& catalog, records::Vm::Reader vm) {
  const auto snapshot =
      vm.getSnapshot().size() > 0 ? std::optional(SnapshotId(vm.getSnapshot())) : std::nullopt;
  return build_need(catalog, vm.getSize(), vm.getDisk(), snapshot).with([&](auto root) {
    root.setRuns(storage::has_vmm(vm));
  });
}

Need need_of(const storage::CatalogReader& catalog, const SnapshotId& snapshot) {
  const storage::Manifest manifest = catalog.snapshot(snapshot);
  return build_need(catalog, manifest->getSize(), manifest->getDisk(), snapshot);
}

std::vector<std::string> Placement::candidates(std::string_view affinity) const {
  peers_.mirror.require_etcd();
  std::vector<std::pair<double, std::string>> loads;
  for (const std::string& node : peers_.members.reachable()) {
    if (const auto beat = peers_.members.heartbeat(node);
        beat && !peers_.members.is_draining(node) && peers_.members.has_lease(node)) {
      // As a share of the node's size, and as if its VMs used all that they have.
      const auto taken = static_cast<double>((*beat)->getCommittedMemoryBytes() + recent_bytes(node, *beat));
      loads.emplace_back((taken - static_cast<double>((*beat)->getAvailableMemoryBytes())) /
                             static_cast<double>((*beat)->getMemoryLimitBytes() + 1),
                         node);
    }
  }
  if (loads.empty()) {
    fail(ErrorCode::NO_CAPACITY, "every node is unreachable or is being drained");
  }
  std::ranges::sort(loads);
  if (!affinity.empty()) {
    const auto favourite = std::ranges::max_element(loads, {}, [&](const auto& entry) {
      return storage::checksum(bytes_of(std::string_view(concat(affinity, entry.second))));
    });
    std::rotate(loads.begin(), favourite, favourite + 1);
  }
  std::vector<std::string> nodes;
  for (size_t index = 0; index < std::min(loads.size(), kMaxCandidates); ++index) {
    nodes.push_back(loads[index].second);
  }
  return nodes;
}

uint64_t Placement::recent_bytes(const std::string& node, const Message<api::NodeInfo>& heartbeat) const {
  const auto found = recent_.find(node);
  const bool is_same_beat =
      found != recent_.end() && found->second.since.bytes().data() == heartbeat.bytes().data();
  return is_same_beat ? found->second.memory_bytes : 0;
}

void Placement::note_placed(const std::string& node, uint64_t memory_bytes) {
  if (const auto beat = peers_.members.heartbeat(node)) {
    recent_[node] = {*beat, recent_bytes(node, *beat) + memory_bytes};
  }
}

Async<std::vector<Placement::Offer>> Placement::offers(Need need, std::string except) {
  std::vector<kj::Promise<Offer>> asked;
  for (const std::string& node : candidates()) {
    if (node != except) {
      asked.push_back(offer_of(node, need));
    }
  }
  std::vector<Offer> found;
  Failure refusal{ErrorCode::NO_CAPACITY, "no other node is reachable and takes VMs"};
  for (kj::Promise<Offer>& answer : asked) {
    try {
      const Offer offer = co_await kj::mv(answer);
      found.push_back(offer);
    } catch (...) {
      const Failure failure = current_failure();
      refusal = {failure.code == ErrorCode::INCOMPATIBLE ? failure.code : ErrorCode::NO_CAPACITY,
                 "no node can take it; " + failure.message};
    }
  }
  if (found.empty()) {
    fail(refusal.code, refusal.message);
  }
  std::ranges::stable_sort(found, {},
                           [](const Offer& offer) { return offer.missing_bytes / kNegligibleBytes; });
  co_return found;
}

Async<Placement::Offer> Placement::offer_of(std::string node, Need need) {
  auto request = peers_.members.peer(node).offerRequest();
  request.setNeed(*need);
  try {
    const auto response = co_await request.send();
    co_return Offer{node, response.getRoom(), response.getMissingBytes()};
  } catch (...) {
    fail(current_failure().code, node, " refuses: ", current_failure().message);
  }
}

Async<Placement::Offer> Placement::own_offer(Need need) {
  co_await runtime_.host().starter.check_cpu(bytes_of(need->getMachine()));
  Services& services = runtime_.services();
  const uint64_t memory_bytes = std::max(need->getMemoryBytes(), api::MIN_MEMORY_BYTES);
  const uint64_t room = need->getRuns() ? services.admission.room_for(memory_bytes, read_host_memory()) : 1;
  const uint64_t missing = missing_bytes(services.catalog, *need);
  const uint64_t quota = services.settings.quota_bytes;
  if (room == 0) {
    fail(ErrorCode::NO_CAPACITY, "it has no room for a VM of ", format_bytes(memory_bytes));
  }
  const uint64_t needed_bytes = missing + (need->getRuns() ? services.disk.bytes_to_store(memory_bytes) : 0);
  if (services.bytes_to_drop(needed_bytes) > 0) {
    auto dropping = failure_in(runtime_.executor().run(
        Queue::kParallel, [&services, needed_bytes] { services.drop_layers(needed_bytes); }));
    co_await kj::mv(dropping);
  }
  if (needed_bytes > services.disk.room_bytes() || (quota > 0 && services.stored_bytes() + missing > quota)) {
    fail(ErrorCode::NO_CAPACITY, "its store has no room for ", format_bytes(missing));
  }
  co_return Offer{peers_.self(), static_cast<uint32_t>(std::min<uint64_t>(room, UINT32_MAX)), missing};
}

}  // namespace ramet
