#include "ramet/api/e2b/access.h"

#include "ramet/api/access/digest.h"
#include "ramet/api/e2b/keys.h"

namespace ramet::e2b {
namespace {

[[noreturn]] void fail_as_missing(std::string_view id) {
  fail(ErrorCode::NOT_FOUND, "sandbox '", printable(id), "' was not found");
}

// Anyone may be asking, so the node's own words are not passed on.
[[noreturn]] void fail_as_unreachable(ErrorCode code) {
  fail(ErrorCode::UNAVAILABLE, "the sandbox can't be reached (", name_of(code), ")");
}

}  // namespace

std::string api_key_in(const HttpHead& head) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string authorization = head["Authorization"];
  const bool has_bearer = !head.has("X-API-Key") && boost::istarts_with(authorization, kScheme);
  return secret_in(has_bearer ? authorization.substr(kScheme.size()) : head["X-API-Key"]);
}

Async<Caller> log_in(Node& node, std::string secret) {
  // The node takes an empty token for its own.
  if (secret.empty() || secret.front() == '\0') {
    fail(ErrorCode::UNAUTHENTICATED,
         "the request has no key; `ramet e2b env` makes one, for the header X-API-Key");
  }
  auto login = node.for_callers.loginRequest();
  login.setToken(secret);
  api::Tenant::Client tenant = login.send().getTenant();
  auto own = co_await tenant.infoRequest().send();
  if (own.getToken().getScope().isAdmin()) {
    auto acting = tenant.getAdminRequest().send().getAdmin().actAsRequest();
    acting.setName(own.getTenant().getName());
    tenant = acting.send().getTenant();
  }
  co_return Caller{kj::mv(tenant), Message<api::TokenInfo>(own.getToken())};
}

Async<Sandbox> inspect_sandbox(api::Vm::Client vm, std::string id) {
  std::optional<Sandbox> sandbox;
  try {
    auto inspected = co_await vm.infoRequest().send();
    sandbox = Sandbox::of(inspected.getInfo());
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::NOT_FOUND) {
      throw;
    }
  }
  if (!sandbox) {
    fail_as_missing(id);
  }
  co_return *sandbox;
}

Async<FoundSandbox> find_sandbox(api::Tenant::Client tenant, std::string id) {
  if (!is_id(VmKind::kPrefix, id)) {
    fail_as_missing(id);
  }
  auto request = tenant.getVmRequest();
  request.setId(id);
  api::Vm::Client vm = request.send().getVm();
  const Sandbox sandbox = co_await inspect_sandbox(vm, id);
  co_return FoundSandbox{kj::mv(vm), sandbox};
}

Async<std::optional<FoundSandbox>> peek_at_sandbox(Node& node, std::string id) {
  auto finding = find_sandbox(node.for_itself.loginRequest().send().getTenant(), id);
  try {
    co_return co_await kj::mv(finding);
  } catch (const kj::Exception& exception) {
    if (const ErrorCode code = to_failure(exception).code; code != ErrorCode::NOT_FOUND) {
      fail_as_unreachable(code);
    }
  }
  co_return std::nullopt;
}

kj::Promise<std::string> ticket_for(Node& node, const std::string& sandbox, const std::string& token_id) {
  auto request = node.previews.ticketRequest();
  request.setVm(sandbox);
  request.setToken(token_id);
  return request.send().then([](auto made) { return std::string(made.getSecret()); });
}

Async<std::string> verify_traffic_token(Node& node, std::string sandbox, std::string traffic_token) {
  const std::string token_id = token_id_in(traffic_token);
  if (is_id(VmKind::kPrefix, sandbox) && is_id(TokenKind::kPrefix, token_id)) {
    const std::string ticket = co_await ticket_for(node, sandbox, token_id);
    if (is_same_secret(traffic_token_for(ticket, token_id), traffic_token)) {
      co_return ticket;
    }
  }
  fail(ErrorCode::PERMISSION_DENIED, "this is not the sandbox's traffic access token");
}

Async<std::string> verify_signature(Node& node, std::string sandbox, const Exchange& exchange) {
  const SignedFile file{exchange.query("path"), exchange.head().method == "POST" ? "write" : "read",
                        exchange.query("username"), exchange.query("signature_expiration")};
  std::optional<FoundSandbox> found = co_await peek_at_sandbox(node, sandbox);
  if (!found) {
    fail_as_gone(sandbox);
  }
  // A tenant can write any number of them into the notes.
  std::vector<std::string>& token_ids = found->sandbox.settings.token_ids;
  token_ids.resize(std::min(token_ids.size(), Settings::kMaxTokens));
  for (const std::string& token_id : token_ids) {
    const std::string ticket = co_await ticket_for(node, sandbox, token_id);
    if (!is_same_secret(file.signature(ticket), exchange.query("signature"))) {
      continue;
    }
    if (exchange.number_in_query("signature_expiration").value_or(UINT64_MAX) <
        uint64_t(std::time(nullptr))) {
      fail(ErrorCode::UNAUTHENTICATED, "signature is already expired");
    }
    co_return ticket;
  }
  fail(ErrorCode::UNAUTHENTICATED, "invalid signature");
}

Async<Sandbox> restart_timeout(api::Vm::Client vm, Settings settings) {
  auto request = vm.updateRequest();
  settings.write_with_timeout(request.initPolicy());
  auto updated = co_await request.send();
  co_return Sandbox{Message<api::VmInfo>(updated.getInfo()), settings};
}

Async<Sandbox> resume_sandbox(api::Vm::Client vm, Settings settings) {
  // The start comes first. If it failed after the update, the timeout would delete a paused sandbox.
  co_await vm.startRequest().send();
  settings.was_paused = false;
  co_return co_await restart_timeout(vm, settings);
}

Async<Sandbox> resume_for_traffic(Node& node, Sandbox sandbox) {
  std::optional<FoundSandbox> found;
  if (sandbox.settings.resumes_on_traffic && sandbox.info->getState() != api::VmState::STOPPED) {
    found = co_await peek_at_sandbox(node, sandbox.id());
  }
  if (!found) {
    fail_as_gone(sandbox.id());
  }
  if (!found->sandbox.is_paused()) {
    co_return found->sandbox;
  }
  Settings settings = found->sandbox.settings;
  settings.timeout_seconds = std::max(settings.timeout_seconds, kDefaultTimeoutSeconds);
  try {
    co_return co_await resume_sandbox(found->vm, settings);
  } catch (const kj::Exception& exception) {
    fail_as_unreachable(to_failure(exception).code);
  }
}

}  // namespace ramet::e2b
