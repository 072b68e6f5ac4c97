#include "ramet/api/git/smart_http.h"

#include <kj/compat/gzip.h>

#include <iomanip>

#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

constexpr uint64_t kMaxFetchRequestBytes = 16 * kMiB;
constexpr size_t kMaxProtocolBytes = 100;

std::string header(const kj::HttpHeaders& headers, kj::HttpHeaderId id) {
  return headers.get(id).orDefault("").cStr();
}

// Version 2 of the protocol has no such line, and only for fetches.
std::string greeting_for(const GitRequest& request) {
  if (request.access == api::Access::READ && request.protocol.find("version=2") != std::string::npos) {
    return "";
  }
  const std::string line = concat("# service=git-", request.service(), "\n");
  return concat(std::hex, std::setw(4), std::setfill('0'), line.size() + 4, line, "0000");
}

// A request is read whole, since git may answer before its client listens.
Async<void> feed_whole(kj::AsyncInputStream& body, kj::AsyncOutputStream& git) {
  const kj::Array<kj::byte> whole = co_await body.readAllBytes(kMaxFetchRequestBytes);
  co_await git.write(whole.begin(), whole.size());
}

// The status is sent with git's first byte, so that a git that fails at once gives an error.
Async<void> relay(const GitRequest& request, kj::AsyncInputStream& git,
                  kj::Own<kj::AsyncOutputStream>& answer) {
  char first = 0;
  if (co_await git.tryRead(&first, 1, 1) == 0) {
    co_return;
  }
  const std::string beginning = (request.advertises ? greeting_for(request) : "") + first;
  answer = request.answer();
  co_await answer->write(beginning.data(), beginning.size());
  co_await copy_stream(git, *answer);
}

}  // namespace

GitRequest::GitRequest(kj::HttpMethod method, std::string_view url, const GitHeaders& header_ids,
                       const kj::HttpHeaders& headers, kj::AsyncInputStream& request_body,
                       kj::HttpService::Response& request_response)
    : advertises(method == kj::HttpMethod::GET),
      protocol(header(headers, header_ids.protocol).substr(0, kMaxProtocolBytes)),
      authorization(header(headers, header_ids.authorization)),
      is_compressed(header(headers, header_ids.encoding).ends_with("gzip")),
      ids(header_ids),
      body(request_body),
      response(request_response) {
  for (const auto each : {api::Access::READ, api::Access::WRITE}) {
    access = each;
    action = concat(advertises ? "/info/refs?service=git-" : "/git-", service());
    if (url.ends_with(action) && (advertises || method == kj::HttpMethod::POST)) {
      repository = url.substr(0, url.size() - action.size());
      repository += repository.ends_with(".git") ? "" : ".git";
      return;
    }
  }
  fail(ErrorCode::NOT_FOUND, "this server is only for git, over its smart HTTP protocol");
}

std::string GitRequest::answer_type() const {
  return concat("application/x-git-", service(), advertises ? "-advertisement" : "-result");
}

kj::Own<kj::AsyncOutputStream> GitRequest::answer() const {
  kj::HttpHeaders headers(*ids.table);
  headers.set(kj::HttpHeaderId::CONTENT_TYPE, kj::str(answer_type().c_str()));
  headers.set(ids.cache_control, "no-store");
  return response.send(200, "OK", headers);
}

Async<void> serve_hosted(Repositories& repositories, RepositoryInfo repository, const GitRequest& request) {
  kj::GzipAsyncInputStream unpacked(request.body);
  kj::AsyncInputStream& body = request.is_compressed ? unpacked : request.body;
  if (request.access == api::Access::WRITE && !request.advertises) {
    auto receiving =
        repositories.receive(repository, {request.protocol, request.guards_default_branch, body});
    const std::string report = co_await kj::mv(receiving);
    auto answer = request.answer();
    co_await answer->write(report.data(), report.size());
    co_return;
  }
  if (request.access == api::Access::WRITE) {
    co_await repositories.drop_expired(repository);
    // Here, since git shows its user the text of an error only for this first request.
    const std::string tenant = repository->getTenant();
    co_await repositories.make_space(tenant);
  }
  Git::Call call = repositories.call(repository, {request.service(), "--stateless-rpc"});
  Git::Feeder feed;
  if (request.advertises) {
    call.arguments.emplace_back("--advertise-refs");
  } else {
    feed = [&body](kj::AsyncOutputStream& git) { return feed_whole(body, git); };
    call.failure = {ErrorCode::INVALID_ARGUMENT, "the fetch failed: "};
  }
  call.arguments.push_back(call.repository);
  call.protocol = request.protocol;
  kj::Own<kj::AsyncOutputStream> answer;
  auto running = repositories.git().run(std::move(call), std::move(feed), [&](kj::AsyncInputStream& git) {
    return relay(request, git, answer);
  });
  co_await kj::mv(running);
  if (answer.get() == nullptr) {
    answer = request.answer();
  }
}

namespace {

using Refusal = std::function<kj::Promise<void>(kj::HttpClient::Response&)>;

Async<void> pass_on(kj::AsyncIoStream& stream, Remote remote, const GitRequest& request, Refusal refuse) {
  auto client = kj::newHttpClient(*request.ids.table, stream);
  kj::HttpHeaders headers(*request.ids.table);
  const auto set = [&](kj::HttpHeaderId id, const std::string& value) {
    if (!value.empty()) {
      headers.set(id, kj::str(value.c_str()));
    }
  };
  set(kj::HttpHeaderId::HOST, remote.authority);
  set(kj::HttpHeaderId::CONTENT_TYPE,
      request.advertises ? "" : concat("application/x-git-", request.service(), "-request"));
  set(request.ids.authorization, remote.authorization());
  set(request.ids.encoding, request.is_compressed ? "gzip" : "");
  set(request.ids.protocol, request.protocol);
  headers.add("User-Agent", "git/ramet");  // Some servers speak the smart protocol only to "git/".

  const std::string url = remote.path + request.action;
  auto passed = request.advertises
                    ? client->request(kj::HttpMethod::GET, url, headers, uint64_t{0})
                    : client->request(kj::HttpMethod::POST, url, headers, request.body.tryGetLength());
  auto sending = request.advertises ? kj::READY_NOW : copy_stream(request.body, *passed.body);
  auto sent =
      sending.attach(kj::mv(passed.body)).eagerlyEvaluate([](kj::Exception&& /*the_answer_will_tell*/) {});
  auto answering = passed.response.catch_([&remote](kj::Exception&& /*closed*/) -> kj::HttpClient::Response {
    fail(ErrorCode::REMOTE_FAILED, remote.authority, " hung up without an answer");
  });
  auto answered = co_await kj::mv(answering);
  if (answered.statusCode != 200 ||
      !header(*answered.headers, kj::HttpHeaderId::CONTENT_TYPE).starts_with(request.answer_type())) {
    co_await refuse(answered);
    co_return;
  }
  auto answer = request.answer();
  co_await copy_stream(*answered.body, *answer);
}

}  // namespace

Async<void> pass_outside(Outside& outside, std::string tenant, Remote remote, const GitRequest& request) {
  auto following = outside.follow_redirects(tenant, remote);
  const Remote moved = co_await kj::mv(following);
  auto stream = co_await outside.connect(tenant, moved);
  const Refusal refuse = [&](kj::HttpClient::Response& answered) -> kj::Promise<void> {
    outside.forget_redirects(tenant, remote);
    if (answered.statusCode / 100 == 3) {
      fail(ErrorCode::UNAVAILABLE, remote.url(), " has moved since it was last used; try again");
    }
    fail(ErrorCode::REMOTE_FAILED, remote.url(), " answered with status ", answered.statusCode,
         ", and not as a git server does; check the grant's URL and credentials");
  };
  co_await pass_on(*stream, moved, request, refuse);
}

Async<void> pass_to_node(kj::AsyncIoStream& stream, const GitRequest& request) {
  return pass_on(stream, {"http", "node", "/hosted.git", "", ""}, request, [&request](auto& answered) {
    auto body = request.response.send(answered.statusCode, answered.statusText, *answered.headers,
                                      answered.body->tryGetLength());
    auto copied = copy_stream(*answered.body, *body);
    return copied.attach(kj::mv(body));
  });
}

}  // namespace ramet
