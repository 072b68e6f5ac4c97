#include "ramet/schema/rpc/methods.h"

#include <map>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/error.h"
#include "ramet/schema/message.h"

namespace ramet {
namespace {

// Cap'n Proto generates no constants for the ids in annotations.capnp.
constexpr uint64_t kScopeId = 0xe3a1f07c5b92d461;
constexpr uint64_t kAuditId = 0xe3a1f07c5b92d462;
constexpr uint64_t kRouteId = 0xe3a1f07c5b92d463;
constexpr uint64_t kDeletesId = 0xe3a1f07c5b92d464;

Method describe(capnp::InterfaceSchema::Method schema) {
  Method method{schema, concat(view(schema.getContainingInterface().getShortDisplayName()), ".",
                               view(schema.getProto().getName()))};
  for (const auto annotation : schema.getProto().getAnnotations()) {
    if (annotation.getId() == kScopeId) {
      method.scope = static_cast<annotations::Scope>(annotation.getValue().getEnum());
    } else if (annotation.getId() == kAuditId) {
      method.audit = static_cast<Audit>(annotation.getValue().getEnum());
    } else if (annotation.getId() == kRouteId) {
      method.route = static_cast<Route>(annotation.getValue().getEnum());
    } else if (annotation.getId() == kDeletesId) {
      method.deletes = true;
    }
  }
  return method;
}

// All that a login leads to.
struct Table {
  Table() { add(capnp::Schema::from<api::Gateway>()); }

  void add(capnp::InterfaceSchema interface) {
    for (const auto schema : interface.getMethods()) {
      const auto [entry, is_new] =
          by_number.try_emplace({interface.getProto().getId(), schema.getOrdinal()}, describe(schema));
      if (!is_new) {
        return;
      }
      by_params[schema.getParamType().getProto().getId()] = &entry->second;
      for (const auto result : schema.getResultType().getFields()) {
        if (result.getType().isInterface()) {
          add(result.getType().asInterface());
        }
      }
    }
  }

  std::map<std::pair<uint64_t, uint16_t>, Method> by_number;
  std::map<uint64_t, const Method*> by_params;
};

const Table& table() {
  static const Table kTable;
  return kTable;
}

}  // namespace

const Method* Method::find(uint64_t interface_id, uint16_t method_id) {
  const auto found = table().by_number.find({interface_id, method_id});
  return found == table().by_number.end() ? nullptr : &found->second;
}

const Method* Method::taking(uint64_t params_id) {
  const auto found = table().by_params.find(params_id);
  return found == table().by_params.end() ? nullptr : found->second;
}

void copy_fields(capnp::DynamicStruct::Reader from, capnp::DynamicStruct::Builder to) {
  for (const auto field : from.getSchema().getFields()) {
    KJ_IF_MAYBE (namesake, to.getSchema().findFieldByName(field.getProto().getName())) {
      if (from.has(field)) {
        to.set(*namesake, from.get(field));
      }
    }
  }
}

kj::Promise<void> forward(AnyCall call, capnp::Capability::Client target, const Method& method) {
  auto request = target.castAs<capnp::DynamicCapability>(method.schema.getContainingInterface())
                     .newRequest(method.schema);
  copy_fields(call.getParams().getAs<capnp::DynamicStruct>(method.schema.getParamType()), request);
  return request.send().then([call](const capnp::DynamicStruct::Reader& results) mutable {
    call.getResults(results.totalSize()).setAs<capnp::DynamicStruct>(results);
  });
}

}  // namespace ramet
