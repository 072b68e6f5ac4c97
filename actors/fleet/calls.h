// Turns the embedded actors' requests into calls of the API. A request must outlive its promise.
#pragma once

#include "ramet/schema/fleet.capnp.h"
#include "ramet/schema/message.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet::fleet {

template <typename Struct>
using Answer = kj::Promise<Message<Struct>>;

// Who calls, and on which VM, if any.
struct Subject {
  api::Tenant::Client& tenant;
  std::string vm{};
};

// Calls the method whose parameters these are.
kj::Promise<capnp::Response<capnp::DynamicStruct>> call_method(const Subject& subject,
                                                               capnp::DynamicStruct::Reader params);

// The reply is the method's `info`, or else has its results under their names.
template <typename Reply, typename Request>
Answer<Reply> call(const Subject& subject, const Message<Request>& request) {
  return call_method(subject, *request).then([](const capnp::DynamicStruct::Reader& results) {
    if (results.getSchema().findFieldByName("info") != nullptr) {
      return Message<Reply>(results.get("info").as<Reply>());
    }
    return Message<Reply>::build([&](auto reply) { copy_fields(results, reply); });
  });
}

// These take more than one call.
template <>
Answer<Page> call(const Subject& subject, const Message<Describe>& request);
template <>
Answer<Done> call(const Subject& subject, const Message<DeleteSnapshot>& request);
template <>
Answer<Ran> call(const Subject& subject, const Message<Run>& request);

Answer<api::VmInfo> describe_vm(api::Tenant::Client& tenant, const std::string& id);

// The cursor at which a subscription would begin.
kj::Promise<std::string> find_cursor(api::Tenant::Client& tenant, Subscribe::Reader request);

// Waits until there are some. It subscribes anew each time, so it depends on no connection.
Answer<Events> events_after(api::Tenant::Client& tenant, const std::string& cursor);

}  // namespace ramet::fleet
