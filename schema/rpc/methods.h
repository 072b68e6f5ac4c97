// The API's methods as their annotations describe them, and the means to serve or pass on a call of any.
#pragma once

#include <capnp/dynamic.h>

#include <optional>

#include "ramet/schema/annotations.capnp.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet {

using annotations::Audit;
using annotations::Route;

struct Method {
  // Null for one that this release doesn't have.
  static const Method* find(uint64_t interface_id, uint16_t method_id);

  // The one whose parameters are this struct, or null.
  static const Method* taking(uint64_t params_id);

  capnp::InterfaceSchema::Method schema;
  std::string title;  // Such as "Vm.suspend".
  annotations::Scope scope{};
  Audit audit{};
  Route route{};
  bool deletes = false;
};

using AnyCall = capnp::CallContext<capnp::AnyPointer, capnp::AnyPointer>;

// Sets each field that the other struct has under the same name. A pointer that is null stays so.
void copy_fields(capnp::DynamicStruct::Reader from, capnp::DynamicStruct::Builder to);

// The request that `context` has, for another capability.
template <typename Context, typename Client, typename MakeRequest>
auto same_request(Context& context, Client& target, MakeRequest make_request) {
  const auto params = context.getParams();
  auto request = (target.*make_request)(params.totalSize());
  copy_fields(params, static_cast<typename decltype(params)::Reads::Builder>(request));
  return request;
}

// These make that call, and answer with its results. Unlike after a tail call, a failure can be dealt with.
kj::Promise<void> forward(AnyCall call, capnp::Capability::Client target, const Method& method);

template <typename Context, typename Client, typename MakeRequest>
  requires std::is_member_function_pointer_v<MakeRequest>
kj::Promise<void> forward(Context context, Client target, MakeRequest make_request) {
  return same_request(context, target, make_request).send().then([context](auto response) mutable {
    context.setResults(response);
  });
}

// A server that answers some of its methods by their annotations, with no code for each.
template <typename Interface>
class AnnotatedServer : public CancellableServer<Interface> {
 public:
  capnp::Capability::Server::DispatchCallResult dispatchCall(uint64_t interface_id, uint16_t method_id,
                                                             AnyCall call) final {
    const Method* method = Method::find(interface_id, method_id);
    auto answer = method != nullptr && interface_id == capnp::typeId<Interface>() ? answer_any(*method, call)
                                                                                  : std::nullopt;
    if (!answer) {
      return CancellableServer<Interface>::dispatchCall(interface_id, method_id, call);
    }
#if CAPNP_VERSION_MAJOR < 1
    allow_cancellation(call);
    return {kj::mv(*answer), false};
#else
    return {.promise = kj::mv(*answer), .isStreaming = false, .allowCancellation = true};
#endif
  }

 protected:
  // Nothing leaves the call to the method's own function.
  virtual std::optional<kj::Promise<void>> answer_any(const Method& method, AnyCall call) = 0;
};

}  // namespace ramet
