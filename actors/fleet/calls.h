#pragma once

#include <chrono>

#include "ramet/schema/fleet.capnp.h"
#include "ramet/schema/message.h"

// The requests of fleet.capnp, as calls of the API. A request must outlive its promise.
namespace ramet::fleet {

template <typename Struct>
using Answer = kj::Promise<Message<Struct>>;

Answer<api::VmInfo> call(api::Tenant::Client& tenant, Create::Reader request);
Answer<api::VmInfo> call(api::Tenant::Client& tenant, GetVm::Reader request);
Answer<Page> call(api::Tenant::Client& tenant, ListVms::Reader request);
Answer<Page> call(api::Tenant::Client& tenant, ListSnapshots::Reader request);
Answer<Page> call(api::Tenant::Client& tenant, Describe::Reader request);
Answer<Done> call(api::Tenant::Client& tenant, DeleteSnapshot::Reader request);
Answer<Nodes> call(api::Tenant::Client& tenant, ListNodes::Reader request);

// The VM that a request concerns.
struct Subject {
  api::Tenant::Client& tenant;
  std::string id;

  [[nodiscard]] api::Vm::Client vm() const;
};

struct Forked {
  std::vector<Message<api::VmInfo>> vms;
  std::chrono::nanoseconds pause{};
};

Answer<api::VmInfo> call(const Subject& subject, Inspect::Reader request);
Answer<Ran> call(const Subject& subject, Run::Reader request);
kj::Promise<Forked> call(const Subject& subject, Fork::Reader request);
Answer<api::SnapshotInfo> call(const Subject& subject, TakeSnapshot::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Suspend::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Resume::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Stop::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Start::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Rollback::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Update::Reader request);
Answer<api::VmInfo> call(const Subject& subject, Migrate::Reader request);
Answer<Done> call(const Subject& subject, Delete::Reader request);

// The cursor at which a subscription would begin.
kj::Promise<std::string> find_cursor(api::Tenant::Client& tenant, Subscribe::Reader request);

// Waits until there are some. It subscribes anew each time, so it depends on no connection.
Answer<Events> events_after(api::Tenant::Client& tenant, const std::string& cursor);

}  // namespace ramet::fleet
