// Joins the node's streams to ports of the guest's loopback, or to an SSH server. agent.capnp has the
// protocol.
#pragma once

#include "ramet/vmm/guest/service.h"

namespace ramet::guest {

class PortStreams {
 public:
  // SSH sessions get a cgroup under `cgroup_root`, unless that is empty.
  PortStreams(kj::AsyncIoContext& io, System& system, fs::path cgroup_root)
      : io_(io), system_(system), cgroup_root_(std::move(cgroup_root)) {}

  kj::Promise<void> serve(File socket);

 private:
  kj::Promise<kj::Own<kj::AsyncIoStream>> dial(const char* address, uint16_t port);
  kj::Promise<void> join_port(kj::Own<kj::AsyncIoStream> node, uint16_t port);
  kj::Promise<void> join_ssh(kj::Own<kj::AsyncIoStream> node);
  kj::Promise<void> run_on_socket(const std::vector<std::string>& argv, const File& socket);

  kj::AsyncIoContext& io_;
  System& system_;
  fs::path cgroup_root_;
};

}  // namespace ramet::guest
