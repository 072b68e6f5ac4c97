#include "ramet/actors/core/settings.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

TEST_CASE("A guest that KVM won't run at a limit on tasks fails, and says so", "[freestanding]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  TestNode node(TestNode::with_freestanding_guest());
  node.use_shim();
  replace_file(node.shim() / "no_tasks", "");
  node.up();
  CHECK(node.run({"create", "--cpus", "2"}).err == containing("at its limit on tasks"));
  CHECK(node.list().empty());
}

TEST_CASE("Doctor enters the real jail, and so finds one that has its namespaces and can't use them",
          "[freestanding]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  TestNode node(TestNode::with_freestanding_guest() + "[jail]\nenabled = true\n");
  node.use_shim();
  CHECK(node.ramet({"doctor"}) == containing("guests get this host's CPU"));
  replace_file(node.shim() / "no_namespaces", "");
  const Result result = node.run({"doctor"});
  CHECK(result.code == 1);
  CHECK(result.out ==
        containing("the jail can't be entered: cannot mount the jail's root: Permission denied"));
}

TEST_CASE("A VM's cap on CPU time has room for its devices, unless it is meant to slow the guest") {
  CHECK(JailSettings().cpu_cap(1) == 3);
  JailSettings slow;
  slow.cpus_per_vcpu = 0.25;
  CHECK(slow.cpu_cap(2) == 0.5);
}

}  // namespace
}  // namespace ramet::testing
