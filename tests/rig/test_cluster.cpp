#include "ramet/tests/rig/test_cluster.h"

#include <sched.h>

#include <fstream>
#include <iostream>

#include "ramet/actors/host/system/memory.h"
#include "ramet/node/certificates.h"
#include "ramet/node/home.h"
#include "ramet/node/host.h"
#include "ramet/node/local_cluster.h"
#include "ramet/tests/rig/in_thread.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

void run_tool(Words prefix, const char* tool, const Words& arguments) {
  prefix.push_back(find_program(tool));
  prefix.insert(prefix.end(), arguments.begin(), arguments.end());
  output_of(prefix);
}

void ip(const Words& arguments, const Words& prefix = {}) {
  run_tool(prefix, "ip", arguments);
}

std::string wire_of(size_t index) {
  return concat("wire", index);
}

File make_network() {
  return in_thread([] {
           check(::unshare(CLONE_NEWNET), "make a network namespace");
           return File::open("/proc/thread-self/ns/net");
         })
      .get();
}

}  // namespace

TestCluster::TestCluster(const std::string& config, size_t count) {
  enter_network_namespace(Privilege::kNamespaces);
  ip({"link", "set", "lo", "up"});
  ip({"link", "add", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge"});
  ip({"address", "add", concat(kEtcdHost, "/24"), "dev", "hub"});
  certificates_ = certify(directory_ / "authority", {kEtcdHost});
  start_etcd();

  for (size_t index = 0; index < count; ++index) {
    Member& member = members_.emplace_back();
    member.network = make_network();
    const std::string path = concat("/proc/", ::getpid(), "/fd/", member.network.get());
    const Words inside = {"nsenter", "--net=" + path};
    ip({"link", "add", wire_of(index), "up", "master", "hub", "type", "veth", "peer", "name", "eth0", "netns",
        path});
    ip({"address", "add", host(index) + "/24", "dev", "eth0"}, inside);
    ip({"link", "set", "eth0", "up"}, inside);
    ip({"link", "set", "lo", "up"}, inside);
    member.node.emplace(config + section_for(index)).run_within(inside);
  }
}

// Each node removes all VMs, and can't while another is down.
TestCluster::~TestCluster() {
  if (!etcd_) {
    start_etcd();
  }
  for (size_t index = 0; index < size(); ++index) {
    mend(index);
    if (members_[index].node && !members_[index].id.empty()) {
      std::ignore = (*this)[index].run({"up"});
    }
  }
  for (Member& member : members_) {
    if (member.node && !member.id.empty()) {
      member.node->remove_own_vms(member.id);
    }
  }
  for (Member& member : members_) {
    if (member.node) {
      std::ignore = member.node->run({"down"});
      fs::remove_all(member.node->home() / "run");
    }
  }
}

std::string TestCluster::section_for(size_t index) const {
  return concat("\n[cluster]\nlisten = '", host(index), ":", kPort, "'\netcd = ['", kEtcdHost, ":", kEtcdPort,
                "']\ncertificates = ", certificates_, "\n");
}

void TestCluster::up() {
  std::vector<std::future<void>> starts;
  starts.reserve(size());
  for (size_t index = 0; index < size(); ++index) {
    starts.push_back(in_thread([this, index] {
      (*this)[index].up();
      id(index);
    }));
  }
  std::ranges::for_each(starts, &std::future<void>::get);
  wait_until_whole();
}

void TestCluster::wait_until_whole() {
  const size_t count =
      std::ranges::count_if(members_, [](const Member& member) { return member.node.has_value(); });
  for (Member& member : members_) {
    if (!member.node) {
      continue;
    }
    const TestNode& node = *member.node;
    try {
      eventually("all nodes reached each other and etcd", [&] {
        return count == static_cast<size_t>(std::ranges::count_if(
                            nlohmann::json::parse(node.ramet({"nodes", "--json"})),
                            [](const auto& each) { return each["reachable"] && each["reaches_etcd"]; }));
      });
    } catch (...) {
      std::cerr << node.run({"nodes"}).out << read_file(log_path(node.home()));
      throw;
    }
  }
}

const std::string& TestCluster::id(size_t index) {
  std::string& known = members_.at(index).id;
  if (known.empty()) {
    known = nlohmann::json::parse((*this)[index].ramet({"up", "--json"})).at("id");
  }
  return known;
}

size_t TestCluster::index_of(const std::string& node_id) {
  return std::ranges::find(members_, node_id, &Member::id) - members_.begin();
}

std::string TestCluster::create_on(size_t index, const Words& options) {
  const TestNode& node = (*this)[index];
  std::string vm = node.create(options);
  node.ramet({"migrate", vm, "--to", id(index)});
  return vm;
}

void TestCluster::cut(size_t index) {
  ip({"link", "set", wire_of(index), "nomaster"});
}

void TestCluster::mend(size_t index) {
  ip({"link", "set", wire_of(index), "master", "hub"});
}

void TestCluster::limit_rate(size_t index, const std::string& rate) {
  run_tool({}, "tc",
           {"qdisc", "replace", "dev", wire_of(index), "root", "tbf", "rate", rate, "burst", "256k",
            "latency", "50ms"});
}

void TestCluster::start_etcd() {
  etcd_.emplace(etcd_arguments(etcd_data(), certificates_, kEtcdHost, kEtcdPort, kEtcdPort + 1));
  eventually("etcd was healthy", [&] {
    return Background({"curl", "--silent", "--fail", "--noproxy", "*", "--cacert",
                       certificates_ / kAuthorityFile, "--cert", certificates_ / kCertificateFile, "--key",
                       certificates_ / kKeyFile, concat("https://", kEtcdHost, ":", kEtcdPort, "/health")})
               .wait()
               .code == 0;
  });
}

void TestCluster::wipe_etcd() {
  kill_etcd();
  fs::remove_all(etcd_data());
}

std::string impatient(int seconds) {
  return concat("\n[deadlines]\npeer = '", seconds * RAMET_SLOWNESS, "s'\n");
}

std::string room_for(unsigned vms) {
  return concat("\n[admission]\novercommit = ",
                (vms + 0.5) * 128 * kMiB / static_cast<double>(read_host_memory().total_bytes), "\n");
}

}  // namespace ramet::testing
