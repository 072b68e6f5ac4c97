// Every answer fits its message, and no tenant can take all of a limit.

#include "ramet/schema/rpc/fair_limit.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

using nlohmann::json;

TEST_CASE("A fork of 250 VMs with the largest records names them all, and they can be listed") {
  const StandIn standing("[admission]\novercommit = 1000\nmemory_floor = '0'\n");
  const TestNode& node = standing.node;
  Words options;
  for (int label = 0; label < 32; ++label) {
    options.insert(options.end(), {"--label", concat("key", label, "=", std::string(255, 'v'))});
  }
  std::string rules;
  for (int rule = 0; rule < 256; ++rule) {
    rules +=
        concat(rule == 0 ? "" : ",", std::string(60, 'a'), ".", std::string(60, 'b'), ".", rule, ".test");
  }
  options.insert(options.end(), {"--egress", rules});
  const std::string parent = node.create(options);
  // The stand-in's VMs run no guest, so that is all the RAM that they need.
  const Words forks = node.fork(parent, 250);
  CHECK(std::set(forks.begin(), forks.end()).size() == 250);
  const json listed = json::parse(node.ramet({"ls", "--json"}));
  CHECK(listed.size() == 252);
  CHECK(listed.back()["egress"].size() == 256);
  CHECK(listed.back()["labels"].size() == 32);
  CHECK(node.history(forks.back()).size() == 1);
}

TEST_CASE("An owner gets half of a limit's slots, and a newcomer always one") {
  FairLimit limit(8);
  std::vector<FairLimit::Slot> held;
  const auto take_all = [&](const std::string& owner) {
    size_t count = 0;
    for (FairLimit::Slot slot; (slot = limit.try_take(owner)); ++count) {
      held.push_back(slot);
    }
    return count;
  };
  for (const auto& [owner, count] : {std::pair("a", 4U), {"b", 2}, {"c", 1}, {"d", 1}, {"e", 1}}) {
    CHECK(take_all(owner) == count);
  }
  held.clear();
  CHECK(take_all("e") == 4);
}

TEST_CASE_METHOD(StandIn,
                 "A tenant's stalled imports keep nobody else from exporting, importing or checking") {
  node.ramet({"tenant", "set", "acme"});
  Api acme(Target{node.home(), "", "", "", "acme"});
  std::vector<capnp::Response<api::Tenant::BeginImportResults>> stalled;
  const Failure refusal = failure_of([&] {
    while (stalled.size() < 1000) {
      stalled.push_back(acme.client.call(acme.client.tenant().beginImportRequest()));
    }
  });
  CHECK(refusal.code == ErrorCode::UNAVAILABLE);
  CHECK(stalled.size() >= 16);
  node.ramet({"export", vm, node.home() / "vm.ramet"});
  node.ramet({"import", node.home() / "vm.ramet"});
  CHECK(node.run({"fsck"}).code == 0);
}

TEST_CASE_METHOD(StandIn, "A directory of 100,000 files is listed whole, and read once for all its pages") {
  const TemporaryDirectory directory;
  constexpr size_t kCount = 100'000;
  for (size_t index = 0; index < kCount; ++index) {
    // A link takes no inode, and one file may have 65,000.
    const fs::path name = directory / concat(kCount + index);
    if (index % 50'000 == 0) {
      std::ofstream{name};
    } else {
      fs::create_hard_link(directory / concat(kCount + index - 1), name);
    }
  }
  Api api(node);
  auto files = api.client.call(api.client.vm(vm).filesRequest()).getFiles();
  Words names;
  std::string cursor;
  do {
    auto request = files.listRequest();
    request.setPath(directory.path().native());
    request.setCursor(cursor);
    request.setLimit(api::MAX_PAGE_SIZE);
    const auto page = api.client.call(request);
    for (const auto entry : page.getEntries()) {
      names.emplace_back(entry.getName());
    }
    // A listing that read the directory again for each page would find this.
    std::ofstream(directory / "later") << "";
    cursor = page.getNextCursor();
  } while (!cursor.empty());
  CHECK(names.size() == kCount);
  CHECK(std::ranges::is_sorted(names));
}

}  // namespace
}  // namespace ramet::testing
