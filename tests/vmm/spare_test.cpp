#include <csignal>
#include <future>

#include "ramet/schema/id.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/storage/layers/launch.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

TEST_CASE("A launch brings more descriptors than one message of a socket holds, each in its place") {
  constexpr int kLayers = 250;
  auto [near, far] = make_socket_pair();
  OutgoingLaunch outgoing;
  const auto launch = Message<control::Launch>::build([&](auto root) {
    for (auto layer : root.initDiskLayers(kLayers)) {
      const std::string name = FileId::generate().str();
      File file = make_memory_file("layer");
      file.write_at(0, bytes_of(std::string_view(name)));
      layer.setId(name);
      layer.setDescriptor(outgoing.add(std::move(file)));
    }
  });
  // `near` stays open, as in a child of the node.
  std::move(outgoing).send(File::duplicate(near.get()), launch);

  IncomingLaunch incoming = IncomingLaunch::await(std::move(far)).value();
  REQUIRE((*incoming).getDiskLayers().size() == kLayers);
  for (const auto layer : (*incoming).getDiskLayers()) {
    REQUIRE(incoming.take(layer.getDescriptor()).read_all() == view(layer.getId()));
  }
  CHECK(!incoming.take((*incoming).getInitramfs()));
}

TEST_CASE("A VMM counts as prepared from when it waits until it ends") {
  auto ends = make_socket_pair();
  CHECK(!is_prepared(ends.first));
  auto waiting = std::async([&] { return IncomingLaunch::await(std::move(ends.second)).has_value(); });
  eventually("it was prepared", [&] { return is_prepared(ends.first); });
  ends.first = {};
  CHECK(!waiting.get());

  ends = make_socket_pair();
  ends.second = {};
  CHECK(!is_prepared(ends.first));
}

TEST_CASE("A spare VMM takes the next VM, is not missed if it dies, and ends with its node",
          "[freestanding]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  const auto start_and_find_vmm = [&] {
    const std::string vm = node.create({"--memory", "128M"});
    CHECK(FreestandingVm::ask(node, vm, 'l') == "last 1");
    const pid_t vmm = node.inspect(vm)["vmm_pid"];
    node.await_spare();
    return vmm;
  };
  start_and_find_vmm();
  const pid_t first = node.spare();
  CHECK(start_and_find_vmm() == first);

  const pid_t second = node.spare();
  ::kill(second, SIGKILL);
  eventually("it had ended", [&] { return !fs::exists(concat("/proc/", second)); });
  CHECK(start_and_find_vmm() != second);

  const pid_t third = node.spare();
  node.kill(GENERATE(SIGTERM, SIGKILL));
  eventually("the spare had ended", [&] { return !is_alive(third); });
  node.up();
}

TEST_CASE("A node that starts with a suspended VM has a spare for its first wake", "[freestanding]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  const std::string vm = node.create({"--memory", "128M"});
  node.ramet({"down"});
  eventually("the last node's spare had ended", [&] { return node.spare() == 0; });
  node.up();
  node.await_spare();
  const pid_t spare = node.spare();
  CHECK(FreestandingVm::ask(node, vm, 'l') == "last 1");
  CHECK(node.inspect(vm)["vmm_pid"] == spare);
}

}  // namespace
}  // namespace ramet::testing
