// E2B's REST API, which makes and ends sandboxes, snapshots and templates.
#pragma once

#include "ramet/api/e2b/sessions.h"

namespace ramet::e2b {

class Builds;

// What it refers to outlives the call.
struct RestCall {
  Node& node;
  Sessions& sessions;
  Builds& builds;
  Exchange& exchange;
  Caller caller;
  std::vector<std::string> ids;  // What stands in the path for the route's stars.
  Fields request;
};

struct Answer {
  unsigned status = 204;
  Json content{};
};

using RestHandler = Async<Answer> (*)(RestCall& call);

// lifecycle.cpp
Async<Answer> create_sandbox(RestCall& call);
Async<Answer> show_sandbox(RestCall& call);
Async<Answer> kill_sandbox(RestCall& call);
Async<Answer> set_timeout(RestCall& call);
Async<Answer> pause_sandbox(RestCall& call);
Async<Answer> connect_to_sandbox(RestCall& call);
Async<Answer> fork_sandbox(RestCall& call);
Async<Answer> update_network(RestCall& call);

// sandbox_lists.cpp
Async<Answer> list_sandboxes(RestCall& call);

// metrics.cpp
Async<Answer> show_metrics(RestCall& call);

// snapshots.cpp
Async<Answer> take_snapshot(RestCall& call);
Async<Answer> list_snapshots(RestCall& call);
Async<Answer> delete_template(RestCall& call);
Async<Answer> show_alias(RestCall& call);
Async<Answer> list_tags(RestCall& call);
Async<Answer> assign_tags(RestCall& call);
Async<Answer> remove_tags(RestCall& call);

// builds.cpp
Async<Answer> request_build(RestCall& call);
Async<Answer> offer_upload(RestCall& call);
Async<Answer> start_build(RestCall& call);
Async<Answer> show_build(RestCall& call);

// rest.cpp
Async<void> serve_rest(Node& node, Sessions& sessions, Builds& builds, Exchange& exchange);

// The parameter `limit` of a list.
size_t page_size_of(const Exchange& exchange);

}  // namespace ramet::e2b
