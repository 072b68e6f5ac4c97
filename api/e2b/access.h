// Who may reach a sandbox.
#pragma once

#include "ramet/api/e2b/exchange.h"
#include "ramet/api/e2b/node.h"
#include "ramet/api/e2b/sandbox.h"

namespace ramet::e2b {

// Nothing but its own tenant is visible to it, even if its token is an administrator's.
struct Caller {
  api::Tenant::Client tenant;
  Message<api::TokenInfo> token;
};

// The secret in a request's API key, or empty.
std::string api_key_in(const HttpHead& head);

// Throws `unauthenticated`.
Async<Caller> log_in(Node& node, std::string secret);

struct FoundSandbox {
  api::Vm::Client vm;
  Sandbox sandbox;
};

// Throws `notFound`, also for a VM that is no sandbox.
Async<FoundSandbox> find_sandbox(api::Tenant::Client tenant, std::string id);
Async<Sandbox> inspect_sandbox(api::Vm::Client vm, std::string id);

// With the node's own rights.
Async<std::optional<FoundSandbox>> peek_at_sandbox(Node& node, std::string id);

kj::Promise<std::string> ticket_for(Node& node, const std::string& sandbox, const std::string& token_id);

// The ticket behind a traffic token, or behind the signature of a file's URL. Both throw if there is none.
Async<std::string> verify_traffic_token(Node& node, std::string sandbox, std::string traffic_token);
Async<std::string> verify_signature(Node& node, std::string sandbox, const Exchange& exchange);

// Gives a sandbox these settings, with their timeout from now.
Async<Sandbox> restart_timeout(api::Vm::Client vm, Settings settings);

// The same for a paused one, which is started.
Async<Sandbox> resume_sandbox(api::Vm::Client vm, Settings settings);

// Resumes a paused sandbox if traffic may do that. Otherwise it is as good as gone. The caller must have its
// turn.
Async<Sandbox> resume_for_traffic(Node& node, Sandbox sandbox);

}  // namespace ramet::e2b
