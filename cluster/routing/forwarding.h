#pragma once

#include <capnp/dynamic.h>

#include "ramet/schema/rpc/connection.h"

namespace ramet {

// The request that `context` has, for another capability. A pointer that is null stays so.
template <typename Context, typename Client, typename Method>
auto same_request(Context& context, Client& target, Method method) {
  const auto params = context.getParams();
  auto request = (target.*method)(params.totalSize());
  const capnp::DynamicStruct::Reader from = params;
  typename decltype(params)::Reads::Builder to = request;
  for (const auto field : from.getSchema().getFields()) {
    if (from.has(field)) {
      capnp::toDynamic(to).set(field, from.get(field));
    }
  }
  return request;
}

// Makes that call, and answers with its results. Unlike after a tail call, a failure can be dealt with.
template <typename Context, typename Client, typename Method>
kj::Promise<void> forward(Context context, Client target, Method method) {
  return same_request(context, target, method).send().then([context](auto response) mutable {
    context.setResults(response);
  });
}

}  // namespace ramet
