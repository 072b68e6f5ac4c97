#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

TestNode& shared_node() {
  PrivateNetwork::enter_once();
  static TestNode node(Debian::kConfig);
  node.up();
  return node;
}

}  // namespace

Debian::Debian() : node(shared_node()) {}

Debian::~Debian() {
  CHECK_NOTHROW(node.remove_all_vms());
  CHECK_NOTHROW(node.remove_all_snapshots());
}

void Debian::start_web_server(const std::string& vm, int port) const {
  node.ramet({"cp", RAMET_SOURCE_DIR "/tests/rig/web_server.py", vm + ":/root"});
  node.shell(vm, concat("python3 web_server.py ", port, " > port & until [ -s port ]; do sleep 0.5; done"));
}

void Debian::check_kernel_log(const TestNode& node, const std::string& vm) {
  const std::string log = node.shell(vm, "dmesg");
  CHECK(log == containing("crng reseeded due to virtual machine fork"));
  for (const std::string& line : lines_of(log)) {
    for (const char* sign : {"Oops", "BUG:", "WARNING:", "Call Trace", " stall", "lockup",
                             "blocked for more than", "I/O error", "EXT4-fs error", "segfault"}) {
      if (line.find(sign) != std::string::npos) {
        FAIL_CHECK(vm << ": " << line);
      }
    }
  }
}

}  // namespace ramet::testing
