#include "ramet/api/e2b/envd.h"

#include <kj/encoding.h>

#include "ramet/api/e2b/connect_protocol.h"

namespace ramet::e2b {
namespace {

constexpr std::string_view kProcess = "process.Process";
constexpr std::string_view kFilesystem = "filesystem.Filesystem";

enum class Shape { kUnary, kStreamOut, kStreamIn };

struct Route {
  std::string_view service;
  std::string_view method;
  Shape shape;
  EnvdHandler handler;
};

constexpr std::array kRoutes = {
    Route{kProcess, "Start", Shape::kStreamOut, start_process},
    Route{kProcess, "Connect", Shape::kStreamOut, connect_to_process},
    Route{kProcess, "List", Shape::kUnary, list_processes},
    Route{kProcess, "Update", Shape::kUnary, update_process},
    Route{kProcess, "SendInput", Shape::kUnary, send_input},
    Route{kProcess, "StreamInput", Shape::kStreamIn, stream_input},
    Route{kProcess, "SendSignal", Shape::kUnary, send_signal},
    Route{kProcess, "CloseStdin", Shape::kUnary, close_input},
    Route{kFilesystem, "Stat", Shape::kUnary, stat_path},
    Route{kFilesystem, "MakeDir", Shape::kUnary, make_directory},
    Route{kFilesystem, "Move", Shape::kUnary, move_path},
    Route{kFilesystem, "ListDir", Shape::kUnary, list_directory},
    Route{kFilesystem, "Remove", Shape::kUnary, remove_path},
    Route{kFilesystem, "WatchDir", Shape::kStreamOut, watch_directory},
    Route{kFilesystem, "CreateWatcher", Shape::kUnary, create_watcher},
    Route{kFilesystem, "GetWatcherEvents", Shape::kUnary, poll_watcher},
    Route{kFilesystem, "RemoveWatcher", Shape::kUnary, remove_watcher},
};

const Route& route_of(const Exchange& exchange) {
  for (const Route& route : kRoutes) {
    if (exchange.path().size() == 2 && exchange.path()[0] == route.service &&
        exchange.path()[1] == route.method) {
      return route;
    }
  }
  fail(kNotServed, "Ramet doesn't offer ", printable(exchange.head().target), " of a sandbox");
}

// The name in Basic authentication.
std::string user_of(const HttpHead& head) {
  constexpr std::string_view kScheme = "Basic ";
  const std::string field = head["Authorization"];
  if (!boost::istarts_with(field, kScheme)) {
    return "";
  }
  const auto decoded =
      kj::decodeBase64(kj::arrayPtr(field.c_str() + kScheme.size(), field.size() - kScheme.size()));
  std::string_view credentials = view(Bytes(decoded.begin(), decoded.size()));
  const std::string_view user = take_field(credentials, ':');
  if (decoded.hadErrors || printable(user) != user) {
    fail(ErrorCode::INVALID_ARGUMENT, "the header Authorization is malformed");
  }
  return std::string(user);
}

// A call that fails because its sandbox has ended says so, whatever it was doing.
Async<Failure> explain(Session& session, Failure failure) {
  if (failure.code == ErrorCode::NOT_FOUND || failure.code == ErrorCode::WRONG_STATE ||
      status_for(failure.code) >= 500) {
    const std::optional<Failure> gone = co_await failure_in(require_still_running(session));
    co_return gone.value_or(failure);
  }
  co_return failure;
}

// Keeps proxies from closing a quiet stream, and fails when the sandbox is paused.
Async<void> keep_alive(Exchange& exchange, Session& session, const Route& route) {
  Json message;
  (route.service == kProcess ? message["event"] : message)["keepalive"] = Json::object();
  for (;;) {
    auto waiting = exchange.timer()
                       .afterDelay(keepalive_interval_of(exchange.head()))
                       .exclusiveJoin(session.paused.wait());
    co_await kj::mv(waiting);
    co_await require_still_running(session);
    if (exchange.has_answered()) {
      co_await write_message(exchange, message);
    }
  }
}

Async<void> when_overdue(Exchange& exchange) {
  const uint64_t millis = timeout_millis_of(exchange.head());
  auto waiting = millis == 0 ? kj::NEVER_DONE : exchange.timer().afterDelay(millis * kj::MILLISECONDS);
  co_await kj::mv(waiting);
  fail(ErrorCode::DEADLINE_EXCEEDED, "the call took longer than its ", millis, " ms");
}

Async<void> run_call(Exchange& exchange, Session& session, const Route& route) {
  require_json_codec(exchange.head(), route.shape != Shape::kUnary);
  Json request;
  if (route.shape == Shape::kUnary) {
    const std::string text = co_await exchange.read_text();
    request = parse_json(text);
  } else if (route.shape == Shape::kStreamOut) {
    request = co_await read_only_message(exchange);
  }
  EnvdCall call{exchange, session, user_of(exchange.head()), Fields(std::move(request), "")};

  // These only ever fail.
  auto watching = when_overdue(exchange);
  if (route.shape != Shape::kStreamIn) {
    watching = watching.exclusiveJoin(
        exchange.when_hung_up().then([] { fail(ErrorCode::INVALID_ARGUMENT, "the client has left"); }));
  }
  if (route.shape == Shape::kStreamOut) {
    watching = watching.exclusiveJoin(keep_alive(exchange, session, route));
  }
  auto handling = route.handler(call).exclusiveJoin(watching.then([] { return Json(); }));
  const Json answer = co_await kj::mv(handling);
  if (route.shape == Shape::kUnary) {
    co_await exchange.answer(200, answer);
  } else if (route.shape == Shape::kStreamIn) {
    co_await write_message(exchange, answer);
  }
}

Async<void> serve_call(Exchange& exchange, Session& session) {
  const Route& route = route_of(exchange);
  std::optional<Failure> failure = co_await failure_in(run_call(exchange, session, route));
  if (failure) {
    failure = co_await explain(session, *failure);
  }
  if (route.shape != Shape::kUnary) {
    co_await end_messages(exchange, failure);
  } else if (failure && !exchange.has_answered()) {
    co_await answer_with_error(exchange, *failure);
  }
}

Async<void> serve_files(Exchange& exchange, Session& session) {
  const std::string& method = exchange.head().method;
  if (method != "GET" && method != "POST") {
    fail(kNotServed, "Ramet doesn't offer ", printable(method), " /files");
  }
  auto moving = method == "GET" ? download_file(exchange, session) : upload_files(exchange, session);
  if (const std::optional<Failure> failure = co_await failure_in(kj::mv(moving)); failure) {
    const Failure explained = co_await explain(session, *failure);
    fail(explained.code, explained.message);
  }
}

}  // namespace

bool is_for_envd(const std::vector<std::string>& path) {
  return !path.empty() && (path[0] == kProcess || path[0] == kFilesystem || path[0] == "files");
}

Async<void> serve_envd(Node& node, Sessions& sessions, Exchange& exchange, std::string sandbox) {
  const HttpHead& head = exchange.head();
  const std::string resource = exchange.path().size() == 1 ? exchange.path()[0] : "";
  std::string secret = head.has("X-Access-Token") ? head["X-Access-Token"] : api_key_in(head);
  const Json nothing;
  if (secret.empty() && resource == "health") {
    std::optional<FoundSandbox> found = co_await peek_at_sandbox(node, sandbox);
    if (!found || found->sandbox.is_paused()) {
      fail_as_gone(sandbox);
    }
    co_await exchange.answer(204, nothing);
    co_return;
  }
  if (secret.empty() && resource == "files" && !exchange.query("signature").empty()) {
    secret = co_await verify_signature(node, sandbox, exchange);
  }
  if (secret.empty()) {
    fail(ErrorCode::UNAUTHENTICATED,
         "the request needs the sandbox's access token in X-Access-Token, or an API key");
  }
  const std::shared_ptr<Session> session = co_await sessions.open_running(sandbox, secret);
  if (resource == "health") {
    co_await exchange.answer(204, nothing);
  } else if (resource == "files") {
    co_await serve_files(exchange, *session);
  } else {
    co_await serve_call(exchange, *session);
  }
}

}  // namespace ramet::e2b
