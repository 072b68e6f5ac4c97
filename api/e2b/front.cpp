#include "ramet/api/e2b/front.h"

#include <boost/algorithm/string/replace.hpp>
#include <charconv>

#include "ramet/api/access/tickets.h"
#include "ramet/api/e2b/builds.h"
#include "ramet/api/e2b/envd.h"
#include "ramet/api/e2b/rest.h"
#include "ramet/api/gateway/preview_headers.h"

namespace ramet::e2b {
namespace {

using Outcome = Interception::Outcome;

constexpr const char* kSandboxField = "E2b-Sandbox-Id";
constexpr const char* kPortField = "E2b-Sandbox-Port";
constexpr const char* kAccessField = "X-Access-Token";
constexpr const char* kTrafficField = "E2b-Traffic-Access-Token";

// A port of a sandbox.
struct Address {
  std::string sandbox;
  uint16_t port = kEnvdPort;
};

// What a preview's host name stands for.
struct Lookup {
  std::optional<FoundSandbox> found{};
  bool is_missing = false;
};

// With one base URL for all sandboxes, the headers say which is meant.
std::optional<Address> address_in_fields(const HttpHead& head) {
  if (!head.has(kSandboxField)) {
    return std::nullopt;
  }
  Address address{head[kSandboxField]};
  const std::string port = head[kPortField];
  const auto parsed = std::from_chars(port.data(), port.data() + port.size(), address.port);
  if (!port.empty() && (parsed.ec != std::errc() || *parsed.ptr != '\0' || address.port == 0)) {
    fail(ErrorCode::INVALID_ARGUMENT, kPortField, " must be from 1 to 65535");
  }
  return address;
}

bool has_preview_token(HttpHead head, const PreviewSite& site) {
  const Credentials credentials = take_credentials(head, site);
  return !credentials.tokens.empty() || is_preflight_for_token(head, credentials);
}

// Another VM's application may have headers of the same names.
bool has_sandbox_token(const HttpHead& head) {
  return head[kAccessField].starts_with(Ticket::kPrefix) || head.has(kTrafficField);
}

bool is_natively_public(const Sandbox& sandbox, uint16_t port) {
  return std::ranges::count(items_of(sandbox.info->getPolicy().getPublicPorts()), port) > 0;
}

kj::Promise<std::string> preview_token_of(api::Vm::Client& vm, uint16_t port) {
  auto request = vm.previewRequest();
  request.setPort(port);
  return request.send().then([](auto made) { return std::string(made.getPreview().getToken()); });
}

kj::Promise<void> answer_preflight(Exchange& exchange) {
  exchange.add_field("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE");
  exchange.add_field("Access-Control-Allow-Headers", exchange.head()["Access-Control-Request-Headers"]);
  exchange.add_field("Access-Control-Max-Age", "7200");
  return exchange.answer(204, Json());
}

class Front {
 public:
  explicit Front(Node node) : node_(std::move(node)), sessions_(node_), builds_(node_) {}

  Async<Interception> serve(kj::AsyncIoStream& client, HttpReader& request, HttpHead& head) {
    Exchange exchange(node_.timer, client, request, head);
    std::optional<Address> address;
    Interception interception;
    const std::optional<Failure> failure = co_await failure_in(route(exchange, head, address, interception));
    if (failure && exchange.has_answered()) {
      // The connection's end shows that the answer isn't whole.
      interception.outcome = Outcome::kAnsweredLast;
      co_return interception;
    }
    if (failure) {
      Json error;
      error["code"] = status_for(failure->code);
      error["message"] = failure->message;
      if (failure->code == kSandboxGone && address) {
        error["sandboxId"] = address->sandbox;
      }
      co_await exchange.answer(status_for(failure->code), error);
    }
    if (exchange.has_answered()) {
      interception.outcome = exchange.keeps_alive() ? Outcome::kAnswered : Outcome::kAnsweredLast;
    }
    co_return interception;
  }

 private:
  // Unless this answers or fails, the request is passed on.
  Async<void> route(Exchange& exchange, HttpHead& head, std::optional<Address>& address,
                    Interception& interception) {
    const std::string host = head["Host"];
    const std::optional<PreviewTarget> target = node_.site.target_of(host);
    if (target ? has_preview_token(head, node_.site) : !is_for_api(head)) {
      co_return;
    }
    address = target ? Address{target->vm.str(), target->port} : address_in_fields(head);
    Lookup lookup;
    if (target && !has_sandbox_token(head)) {
      lookup = co_await look_up(target->vm);
      // Where ports are private, a visitor without a token doesn't learn which other VMs exist.
      if (lookup.is_missing && node_.options.allows_public_ports) {
        fail(kSandboxGone, kNotFoundWords);
      }
      if (!lookup.found) {
        co_return;
      }
    }
    if (address && address->port != kEnvdPort) {
      co_await admit_to_port(head, *address, lookup.found, interception);
      co_return;
    }
    if (head.method == "OPTIONS") {
      co_await answer_preflight(exchange);
      co_return;
    }
    exchange.parse_target();
    if (address) {
      co_await serve_envd(node_, sessions_, exchange, address->sandbox);
    } else {
      co_await serve_api(exchange);
    }
  }

  // The previews answer for a VM that is no sandbox, and for one that can't be reached.
  kj::Promise<Lookup> look_up(const VmId& id) {
    auto request = node_.for_itself.loginRequest().send().getTenant().getVmRequest();
    request.setId(id.str());
    api::Vm::Client vm = request.send().getVm();
    return vm.infoRequest().send().then(
        [vm](auto answer) mutable {
          const std::optional<Sandbox> sandbox = Sandbox::of(answer.getInfo());
          return sandbox ? Lookup{.found = FoundSandbox{kj::mv(vm), *sandbox}} : Lookup();
        },
        [](kj::Exception&& failure) {
          return Lookup{.is_missing = to_failure(failure).code == ErrorCode::NOT_FOUND};
        });
  }

  // A client may know the node by another name than its gateway's URL has. A person who opens that URL is
  // told of previews.
  [[nodiscard]] bool is_for_api(const HttpHead& head) const {
    const bool is_from_sdk =
        head.has("X-API-Key") || head.has(kSandboxField) || head.target.starts_with("/uploads/");
    return is_from_sdk ? !node_.site.is_git(head["Host"])
                       : node_.site.is_own(head["Host"]) && head.target != "/";
  }

  Async<void> serve_api(Exchange& exchange) {
    const std::vector<std::string>& path = exchange.path();
    const Json nothing;
    if (path.size() == 1 && path[0] == "health") {
      co_await exchange.answer(204, nothing);
    } else if (path.size() == 2 && path[0] == "uploads" && exchange.head().method == "PUT") {
      co_await builds_.uploads().receive(path[1], exchange);
      co_await exchange.answer(200, nothing);
    } else if (is_for_envd(path)) {
      fail(ErrorCode::INVALID_ARGUMENT, "this request names no sandbox; send the header ", kSandboxField,
           ", or use the host ", kEnvdPort, "-ID.", node_.site.authority(), ", as a signed URL must");
    } else {
      co_await serve_rest(node_, sessions_, builds_, exchange);
    }
  }

  // `found` is the sandbox, if it has been looked up already.
  Async<void> admit_to_port(HttpHead& head, Address address, std::optional<FoundSandbox>& found,
                            Interception& interception) {
    // An application may have a header of that name too.
    const bool has_access_token =
        (address.port == kInterpreterPort || head.has(kSandboxField)) && head.has(kAccessField);
    std::string secret = has_access_token ? head[kAccessField] : "";
    if (secret.empty() && head.has(kTrafficField)) {
      // The SDKs send only that token for their calls on contexts.
      if (address.port == kInterpreterPort && !head.target.starts_with("/contexts")) {
        fail(ErrorCode::UNAUTHENTICATED, "the code interpreter needs the sandbox's access token in ",
             kAccessField);
      }
      const std::string traffic_token = head[kTrafficField];
      secret = co_await verify_traffic_token(node_, address.sandbox, traffic_token);
    }
    auto admitting = secret.empty() ? kj::Promise<Sandbox>(admit_anyone(address, found, interception))
                                    : kj::Promise<Sandbox>(admit_holder(address, secret, interception));
    const Sandbox sandbox = co_await kj::mv(admitting);
    if (has_access_token) {
      head.erase(kAccessField);
    }
    head.erase(kTrafficField);
    const std::string host = concat(address.port, "-", sandbox.id(), ".", node_.site.authority());
    const std::string& mask = sandbox.settings.host_mask;
    head.set("Host", host);
    interception.host_for_guest =
        mask.empty() ? host
                     : printable(boost::replace_all_copy(mask, "${PORT}", std::to_string(address.port)));
  }

  Async<Sandbox> admit_holder(Address address, std::string secret, Interception& interception) {
    const std::shared_ptr<Session> session = co_await sessions_.open_running(address.sandbox, secret);
    const auto key = std::make_pair(session->sandbox.info->getPreviewEpoch(), address.port);
    if (!session->preview_tokens.contains(key)) {
      const std::string token = co_await preview_token_of(session->vm, address.port);
      session->preview_tokens[key] = token;
    }
    interception.token = session->preview_tokens[key];
    co_return session->sandbox;
  }

  Async<Sandbox> admit_anyone(Address address, std::optional<FoundSandbox>& found,
                              Interception& interception) {
    if (!found) {
      found = co_await peek_at_sandbox(node_, address.sandbox);
    }
    if (!found) {
      fail_as_gone(address.sandbox);
    }
    if (!is_natively_public(found->sandbox, address.port)) {
      require_public(found->sandbox, address.port);
    }
    const Sandbox sandbox = co_await sessions_.require_running(found->sandbox);
    if (!is_natively_public(sandbox, address.port)) {
      interception.token = co_await preview_token_of(found->vm, address.port);
    }
    co_return sandbox;
  }

  void require_public(const Sandbox& sandbox, uint16_t port) const {
    const char* advice = "send the sandbox's traffic access token in the header E2B-Traffic-Access-Token";
    if (!sandbox.settings.is_public || port == kInterpreterPort) {
      fail(ErrorCode::PERMISSION_DENIED, "this port is not public; ", advice);
    }
    if (!node_.options.allows_public_ports) {
      fail(ErrorCode::PERMISSION_DENIED,
           "this node's operator doesn't allow public ports, with e2b.public_ports; ", advice);
    }
  }

  Node node_;
  Sessions sessions_;
  Builds builds_;
};

}  // namespace

Interceptor make_front(Node node) {
  return [front = std::make_shared<Front>(std::move(node))](kj::AsyncIoStream& client, HttpReader& request,
                                                            HttpHead& head) -> kj::Promise<Interception> {
    return front->serve(client, request, head);
  };
}

}  // namespace ramet::e2b
