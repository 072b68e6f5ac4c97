#include "ramet/api/e2b/rest.h"

namespace ramet::e2b {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;
  RestHandler handler;
};

// SDKs before 2.51 create and connect without "v2".
constexpr std::array kRoutes = {
    Route{"POST", "sandboxes", create_sandbox},
    Route{"POST", "v2/sandboxes", create_sandbox},
    Route{"GET", "v2/sandboxes", list_sandboxes},
    Route{"GET", "sandboxes/*", show_sandbox},
    Route{"DELETE", "sandboxes/*", kill_sandbox},
    Route{"POST", "sandboxes/*/timeout", set_timeout},
    Route{"POST", "sandboxes/*/pause", pause_sandbox},
    Route{"POST", "sandboxes/*/connect", connect_to_sandbox},
    Route{"POST", "v2/sandboxes/*/connect", connect_to_sandbox},
    Route{"POST", "sandboxes/*/fork", fork_sandbox},
    Route{"PUT", "sandboxes/*/network", update_network},
    Route{"GET", "sandboxes/*/metrics", show_metrics},
    Route{"POST", "sandboxes/*/snapshots", take_snapshot},
    Route{"GET", "snapshots", list_snapshots},
    Route{"POST", "templates/tags", assign_tags},
    Route{"DELETE", "templates/tags", remove_tags},
    Route{"DELETE", "templates/*", delete_template},
    Route{"GET", "templates/aliases/*", show_alias},
    Route{"GET", "templates/*/tags", list_tags},
    Route{"POST", "v3/templates", request_build},
    Route{"GET", "templates/*/files/*", offer_upload},
    Route{"POST", "v2/templates/*/builds/*", start_build},
    Route{"GET", "templates/*/builds/*/status", show_build},
};

// What stands for the pattern's stars, if the path fits it.
std::optional<std::vector<std::string>> match(std::string_view pattern,
                                              const std::vector<std::string>& path) {
  std::vector<std::string> ids;
  for (const std::string& part : path) {
    if (const std::string_view wanted = take_field(pattern, '/'); wanted == "*") {
      ids.push_back(part);
    } else if (wanted != part) {
      return std::nullopt;
    }
  }
  return pattern.empty() ? std::optional(ids) : std::nullopt;
}

}  // namespace

size_t page_size_of(const Exchange& exchange) {
  constexpr size_t kDefault = 100;
  const uint64_t limit = exchange.number_in_query("limit").value_or(kDefault);
  if (limit < 1 || limit > api::MAX_PAGE_SIZE) {
    fail(ErrorCode::INVALID_ARGUMENT, "limit must be from 1 to ", api::MAX_PAGE_SIZE);
  }
  return limit;
}

// A call goes on if its client hangs up, so that no sandbox is left halfway between two states.
Async<void> serve_rest(Node& node, Sessions& sessions, Builds& builds, Exchange& exchange) {
  const std::string secret = api_key_in(exchange.head());
  Caller caller = co_await log_in(node, secret);
  for (const Route& route : kRoutes) {
    const auto ids = match(route.path, exchange.path());
    if (route.method != exchange.head().method || !ids) {
      continue;
    }
    const std::string text = co_await exchange.read_text();
    RestCall call{node, sessions, builds, exchange, caller, *ids, Fields(parse_json(text), "")};
    const Answer answer = co_await route.handler(call);
    co_await exchange.answer(answer.status, answer.content);
    co_return;
  }
  const std::string& target = exchange.head().target;
  fail(kNotServed, "Ramet doesn't offer ", printable(exchange.head().method), " ",
       printable(target.substr(0, target.find('?'))));
}

}  // namespace ramet::e2b
