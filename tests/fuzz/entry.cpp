// ramet-fuzz --target=NAME, with libFuzzer's arguments.

#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>

#include "fuzzing.h"
#include "ramet/storage/layers/file.h"

namespace ramet::fuzz {
namespace {

void (*chosen)(Input&) = nullptr;

// libslirp dials whatever the fuzzer makes up. Here that is nothing, but for a listener on 11.0.0.1, port 80.
void leave_network() {
  const std::string users = concat("0 ", ::geteuid(), " 1");
  const std::string groups = concat("0 ", ::getegid(), " 1");
  check(::unshare(CLONE_NEWUSER | CLONE_NEWNET), "make a network namespace");
  // A merge runs this program again from in here, which only a mapped user may do.
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << users;
  std::ofstream("/proc/self/gid_map") << groups;
  static const File listener(::socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in address{AF_INET, htons(80), {htonl(0x0b000001)}, {}};
  ifreq device{};
  std::string_view("lo").copy(device.ifr_name, IFNAMSIZ);
  std::memcpy(&device.ifr_addr, &address, sizeof address);
  check(::ioctl(listener.get(), SIOCSIFADDR, &device), "set an address");
  device.ifr_flags = IFF_UP;
  check(::ioctl(listener.get(), SIOCSIFFLAGS, &device), "bring the loopback up");
  check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  check(::listen(listener.get(), 1), "listen");
}

}  // namespace
}  // namespace ramet::fuzz

int LLVMFuzzerInitialize(int* argc, char*** argv) {
  using namespace ramet::fuzz;
  const std::map<std::string, void (*)(Input&)> targets = {
      {"agent", fuzz_agent},     {"balloon", fuzz_balloon}, {"block", fuzz_block},
      {"entropy", fuzz_entropy}, {"mmio", fuzz_mmio},       {"net", fuzz_net},
      {"serial", fuzz_serial},   {"state", fuzz_state},     {"virtqueue", fuzz_virtqueue},
      {"vsock", fuzz_vsock}};
  for (const auto& [name, target] : targets) {
    chosen = *argc > 1 && (*argv)[1] == "--target=" + name ? target : chosen;
  }
  require(chosen != nullptr, "the first argument is --target=NAME");
  ::signal(SIGPIPE, SIG_IGN);
  leave_network();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ramet::fuzz::Input input({data, size});
  ramet::fuzz::chosen(input);
  return 0;
}
