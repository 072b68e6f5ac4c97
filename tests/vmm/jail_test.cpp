#include <grp.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "ramet/actors/host/system/pagemap.h"
#include "ramet/node/host.h"
#include "ramet/tests/rig/freestanding_vm.h"
#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/testing.h"
#include "ramet/vmm/jail.h"
#include "ramet/vmm/net/stack.h"

namespace ramet::testing {
namespace {

// Whether the call fails, or ends a process, under the VMM's filter. It may aim at that process itself.
bool is_stopped(const std::function<long()>& call) {
  const pid_t child = check(::fork(), "fork");
  if (child == 0) {
    const rlimit no_core{};
    ::setrlimit(RLIMIT_CORE, &no_core);
    vmm::restrict_system_calls();
    ::_exit(call() < 0 ? 1 : 0);
  }
  return wait_for_process(child) != 0;
}

std::string status_of(pid_t pid, const std::string& field) {
  for (const std::string& line : lines_of(read_file(concat("/proc/", pid, "/status")))) {
    if (line.starts_with(field + ":")) {
      return line.substr(field.size() + 2);
    }
  }
  return "";
}

// The sockets, and the files that it could write to.
std::set<std::string> own_things_of(pid_t pid) {
  std::set<std::string> things;
  for (const auto& entry : fs::directory_iterator(concat("/proc/", pid, "/fd"))) {
    std::error_code closed_meanwhile;
    const std::string name = fs::read_symlink(entry, closed_meanwhile);
    const bool writes = (fs::symlink_status(entry, closed_meanwhile).permissions() &
                         fs::perms::owner_write) != fs::perms::none;
    if (writes && !name.empty() && !name.starts_with("anon_inode:") && !name.starts_with("/dev/")) {
      things.insert(name);
    }
  }
  return things;
}

TEST_CASE("A VMM can't signal, trace, open, run or reach a unix socket") {
  CHECK(!is_stopped([] { return ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); }));
  CHECK(is_stopped([] { return ::kill(::getpid(), 0); }));
  CHECK(is_stopped([] { return ::tgkill(::getpid(), ::gettid(), 0); }));
  CHECK(is_stopped([] { return ::sigqueue(::getpid(), 0, {}); }));
  CHECK(is_stopped([] { return ::syscall(SYS_pidfd_open, ::getpid(), 0); }));
  CHECK(is_stopped([] { return ::fcntl(::socket(AF_INET, SOCK_STREAM, 0), F_SETOWN, ::getpid()); }));
  CHECK(is_stopped([] { return ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr); }));
  CHECK(is_stopped([] { return ::syscall(SYS_process_vm_readv, ::getpid(), nullptr, 0, nullptr, 0, 0); }));
  CHECK(is_stopped([] { return ::open("/dev/null", O_RDONLY); }));
  CHECK(is_stopped([] { return ::execl("/bin/true", "true", nullptr); }));
  CHECK(is_stopped([] { return ::socket(AF_UNIX, SOCK_STREAM, 0); }));
  CHECK(is_stopped([] { return ::unshare(CLONE_NEWUSER); }));
  CHECK(is_stopped([] {
    return reinterpret_cast<long>(::mmap(nullptr, kPageBytes, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }));
}

TEST_CASE("A VMM that asks for a raw socket is refused, and lives on") {
  CHECK(!is_stopped([] { return ::socket(AF_INET, SOCK_RAW, 1) < 0 && errno == EPERM ? 0 : -1; }));
}

TEST_CASE("libslirp starts under the VMM's filter") {
  CHECK(
      !is_stopped([] { return static_cast<long>(vmm::net::Stack([](Bytes /*frame*/) {}).socket_count()); }));
}

TEST_CASE("The page map for a VMM shows no physical address, and the node keeps its capabilities") {
  const std::string capabilities = status_of(::gettid(), "CapEff");
  uint64_t entry = 0;
  open_pagemap(::getpid())
      .read_at(reinterpret_cast<uintptr_t>(&entry) / kPageBytes * sizeof entry, writable_object_bytes(entry));
  const bool is_present = entry >> 63 == 1;
  const uint64_t frame = entry % (1ULL << 55);
  CHECK(is_present);
  CHECK(frame == 0);
  CHECK(status_of(::gettid(), "CapEff") == capabilities);
}

TEST_CASE("VMMs are jailed by fork tree, and a fork keeps nothing of its relatives'", "[freestanding]") {
  if (!has_kvm_or_skips()) {
    return;
  }
  const TestNode node(TestNode::with_freestanding_guest());
  node.up();
  CHECK(node.ramet({"doctor"}) == containing("under a seccomp allow-list"));
  Api api(node);
  const auto parent = FreestandingVm::create(api.client, 128 * kMiB);
  REQUIRE(parent.ask({'d', 0, 1}) == "disk 0");
  const auto forks = parent.fork(2).vms;
  const auto stranger = FreestandingVm::create(api.client, 128 * kMiB);
  std::vector<pid_t> pids;
  std::set<std::string> things;
  for (const FreestandingVm& vm : {parent, forks[0], forks[1], stranger}) {
    const pid_t pid = pids.emplace_back(node.inspect(vm.id())["vmm_pid"]);
    CHECK(status_of(pid, "Name") == "ramet-vmm");
    CHECK(!status_of(pid, "Uid").starts_with("0"));
    CHECK(status_of(pid, "CapPrm") == "0000000000000000");
    CHECK(status_of(pid, "NoNewPrivs") == "1");
    CHECK(status_of(pid, "Seccomp") == "2");
    CHECK(!fs::exists(concat("/proc/", pid, "/root/etc")));
    for (const std::string& thing : own_things_of(pid)) {
      CAPTURE(thing);
      CHECK(things.insert(thing).second);
    }
  }
  for (const char* kind : {"user", "mnt", "pid", "ipc", "uts"}) {
    const auto space = [&](pid_t pid) { return fs::read_symlink(concat("/proc/", pid, "/ns/", kind)); };
    CHECK(space(pids[0]) == space(pids[1]));
    CHECK(std::set{space(pids[0]), space(pids[3]), space(::getpid())}.size() == 3);
  }
}

// The emulated host always has a cgroup v2 to spare.
TEST_CASE("A capped parent that rewrites all its RAM after each of five forks lives on",
          "[freestanding][caps]") {
  std::string config = TestNode::with_freestanding_guest();
  config.replace(config.find("mode = "), config.find('\n', config.find("mode = ")) - config.find("mode = "),
                 "mode = 'emulated'");
  const TestNode node(config + "[network]\nmax_connections = 1\n");
  node.up();
  Api api(node);
  constexpr uint64_t kShareBytes = (128 + 2 + 64) * kMiB + 256 * kKiB;
  const auto await_caps = [&](uint32_t vms) {
    eventually(concat(vms, " VMs were capped"), [&] {
      const auto info = api.node_info();
      return info->getCappedProcesses() == vms &&
             info->getMemoryCapBytes() == (vms == 0 ? 0 : vms + 1) * kShareBytes;
    });
  };
  const auto parent = FreestandingVm::create(api.client, 128 * kMiB);
  parent.ask('w');
  await_caps(1);
  std::vector<FreestandingVm> forks;
  for (int pass = 2; pass <= 6; ++pass) {
    forks.push_back(parent.fork(1).vms.front());
    CHECK(parent.ask('w') == concat("wrote ", pass));
  }
  await_caps(6);
  CHECK(node.ramet({"doctor"}) == containing("CPU is capped for each VM and memory for each fork tree"));
  for (size_t index = 0; index < forks.size(); ++index) {
    CHECK(forks[index].ask('c') == concat("good ", index + 1));
    forks[index].remove();
  }
  await_caps(1);
  CHECK(parent.ask('c') == "good 6");
  parent.remove();
  await_caps(0);
}

TEST_CASE("VMMs run in the group that the package's firewall rule keeps from the host's services") {
  if (!holds_or_skips(::geteuid() == 0, "this needs root") || !has_kvm_or_skips()) {
    return;
  }
  enter_loopback_namespace();
  const TestNode node(TestNode::with_freestanding_guest() + "\n[jail]\ngroup = 'daemon'\n");
  node.up();
  const pid_t vmm = node.inspect(node.create({"--memory", "128M"}))["vmm_pid"];
  CHECK(read_file(concat("/proc/", vmm, "/status")) ==
        containing(concat("Gid:\t", ::getgrnam("daemon")->gr_gid, "\t")));

  const std::string console = node.value({"console", "--no-token"});
  const auto reaches_console = [&](const char* group) {
    return Background({"setpriv", "--regid", group, "--clear-groups", "curl", "--noproxy", "*", console})
               .wait()
               .code == 0;
  };
  CHECK(reaches_console("daemon"));
  const fs::path rules = fs::path(RAMET_SOURCE_DIR) / "config/package/vmm.nft";
  REQUIRE(Background({find_program("nft"), "--define", "group=daemon", "--file", rules}).wait().err.empty());
  CHECK(!reaches_console("daemon"));
  CHECK(reaches_console("root"));
}

}  // namespace
}  // namespace ramet::testing
