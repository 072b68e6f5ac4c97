#include "large_fleet.h"
#include "ramet/storage/catalog/catalog.h"
#include "ramet/storage/catalog/changes/vms.h"

namespace ramet::testing {
namespace {

constexpr size_t kVmsPerCommit = 500;

}  // namespace

LargeFleet::LargeFleet() : nodes(TestNode::with_test_vmm() + "[admission]\novercommit = 1000\n", kNodes) {
  nodes.up();
}

// Ending each VM one by one would take longer than the benchmark.
LargeFleet::~LargeFleet() {
  for (size_t index = 0; index < kNodes; ++index) {
    std::ignore = nodes[index].run({"down"});
    fs::remove_all(nodes[index].home() / "run");
    nodes.scrap(index);
  }
}

// While its node is down, each catalog gets suspended forks that have never run. The nodes register them as
// they start.
void LargeFleet::grow_to(size_t count) {
  const size_t others = nodes[0].list().size() - vms.size();
  while (vms.size() < kNodes) {
    vms.push_back(nodes.create_on(vms.size()));
  }
  for (size_t index = 0; index < kNodes; ++index) {
    nodes[index].ramet({"down"});
    storage::Catalog catalog(nodes[index].home());
    const storage::VmRecord parent = catalog.vm(VmId(vms[index]));
    for (const size_t goal = vms.size() + (count - vms.size()) / (kNodes - index); vms.size() < goal;) {
      catalog.commit(storage::Durability::kSynced, [&](storage::Transaction& transaction) {
        for (size_t added = 0; added < kVmsPerCommit && vms.size() < goal; ++added) {
          storage::add_vm(transaction, parent.with([&](auto root) {
            root.setId(vms.emplace_back(VmId::generate().str()));
            root.setParent(parent->getId());
          }),
                          {});
        }
      });
    }
  }
  nodes.up();
  if (nodes[0].list().size() != count + others) {
    fail(ErrorCode::INTERNAL, "the cluster doesn't list ", count + others, " VMs");
  }
}

}  // namespace ramet::testing
