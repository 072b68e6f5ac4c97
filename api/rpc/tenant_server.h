// The public API of a node, for its I/O thread.
#pragma once

#include "ramet/api/rpc/backend.h"

namespace ramet {

// It takes an empty token for the administrator's, so it belongs behind a Frontend.
api::Gateway::Client make_gateway(Logins& logins, std::function<api::Tenant::Client(Rights)> serve);

// With only what this node has itself.
api::Tenant::Client serve_tenant(Backend& backend, Rights rights);

// These two are in admin_server.cpp.
api::Admin::Client serve_admin(Backend& backend, Rights rights);
api::Node::Client serve_node(Backend& backend);

// On any node. Throws `notFound`.
SnapshotId image_id(const storage::Catalog& catalog, const Rights& rights, std::string_view name);

}  // namespace ramet
