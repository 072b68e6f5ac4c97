#include "ramet/tests/rig/private_network.h"

#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "ramet/node/host.h"

namespace ramet::testing {
namespace {

constexpr const char* kOutside = RAMET_SOURCE_DIR "/tests/rig/outside.py";
constexpr const char* kWebRootVariable = "RAMET_TEST_WEB_ROOT";

// The user stays the same, and passes on the rights over the new network.
void enter_user_namespace(Privilege privilege) {
  const std::string users = concat(::geteuid(), " ", ::geteuid(), " 1");
  const std::string groups = concat(::getegid(), " ", ::getegid(), " 1");
  check(::unshare(CLONE_NEWUSER), "make a user namespace");
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << users;
  std::ofstream("/proc/self/gid_map") << groups;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  check(::syscall(SYS_capget, &header, sets.data()), "read capabilities");
  sets[0].inheritable = sets[0].permitted;
  check(::syscall(SYS_capset, &header, sets.data()), "set capabilities");
  for (const int capability : {CAP_NET_BIND_SERVICE, CAP_NET_ADMIN,
                               privilege == Privilege::kNamespaces ? CAP_SYS_ADMIN : CAP_NET_ADMIN}) {
    check(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0), "pass a capability on");
  }
}

}  // namespace

void enter_network_namespace(Privilege privilege) {
  if (::geteuid() != 0) {
    enter_user_namespace(privilege);
  }
  check(::unshare(CLONE_NEWNET), "make a network namespace");
}

void enter_loopback_namespace() {
  enter_network_namespace(Privilege::kNetwork);
  std::ignore = Program{{find_program("ip"), "link", "set", "lo", "up"}}.run();
}

PrivateNetwork::PrivateNetwork(const std::string& image) {
  Config config;
  config.image = image;
  build_image(config);
  enter_network_namespace(Privilege::kNetwork);
  check(::unshare(CLONE_NEWNS), "make a mount namespace");
  check(::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep mounts to ourselves");
  std::ofstream(directory_ / "resolv.conf") << "nameserver 127.0.0.53\n";
  check(::mount((directory_ / "resolv.conf").c_str(), "/etc/resolv.conf", nullptr, MS_BIND, nullptr),
        "replace /etc/resolv.conf");

  fs::create_directory(directory_ / "web");
  ::setenv(kWebRootVariable, (directory_ / "web").c_str(), 1);
  ::setenv("no_proxy", "*", 1);
  servers_.emplace(Words{"python3", "-B", kOutside, find_program("ip"), web_root()});
  eventually("the outside was up",
             [&] { return !servers_->output_so_far().empty() || !is_alive(servers_->pid()); });
  if (servers_->output_so_far().empty()) {
    fail(ErrorCode::INTERNAL, "the outside's servers did not start: ", servers_->wait().err);
  }
}

fs::path PrivateNetwork::web_root() {
  return environment(kWebRootVariable);
}

}  // namespace ramet::testing
