#pragma once

#include "ramet/actors/host/hypervisor.h"

namespace ramet {

// A whole node: its catalog, its I/O thread, and its actors in an actor system of their own. Destroying it
// leaves the VMs running.
class Runtime {
 public:
  template <typename Struct>
  using Answer = kj::Promise<Message<Struct>>;

  // Returns when the node has taken charge of the VMs that the last one left.
  Runtime(NodeSettings settings, std::shared_ptr<spdlog::logger> log);
  ~Runtime();

  IoThread& io_thread() { return io_thread_; }
  Services& services() { return services_; }

  // On the I/O thread only.
  Hypervisor& hypervisor() { return *hypervisor_; }

  // Requests to the node's actor, from any thread that has an event loop. Dropping the promise doesn't cancel
  // one.
  Answer<records::Receipt> ask(const Message<msg::Create>& request);
  Answer<records::Receipt> ask(const Message<msg::Fork>& request);
  Answer<msg::Done> ask(const Message<msg::Wake>& request);
  Answer<msg::Done> ask(const Message<msg::Delete>& request);
  Answer<api::VmInfo> ask(const Message<msg::Inspect>& request);
  Answer<msg::VmPage> ask(const Message<msg::ListVms>& request);
  Answer<msg::TreePage> ask(const Message<msg::ListTree>& request);
  Answer<api::NodeInfo> ask(const Message<msg::DescribeNode>& request);
  Answer<msg::Done> ask(const Message<msg::SuspendAll>& request);

  kj::Promise<uint64_t> measure_vmm_bytes();

 private:
  struct Actors;

  void stop();

  Services services_;
  IoThread io_thread_;
  std::optional<Hypervisor> hypervisor_;
  std::unique_ptr<Actors> actors_;
};

}  // namespace ramet
