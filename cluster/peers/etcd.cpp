#include "ramet/cluster/peers/etcd.h"

#include <kj/debug.h>
#include <kj/encoding.h>

#include <nlohmann/json.hpp>

#include "ramet/actors/core/io_thread.h"

namespace ramet {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPrefix = "ramet/";
constexpr size_t kMaxLines = 32;
constexpr size_t kMaxAnswerBytes = 64 << 20;
constexpr size_t kReadBytes = 64 << 10;

std::string to_base64(std::string_view bytes) {
  return kj::encodeBase64(data_of(bytes_of(bytes))).cStr();
}

std::string bytes_at(const Json& object, const char* field) {
  const std::string text = object.value(field, "");
  return std::string(view(bytes_of(kj::decodeBase64(kj::arrayPtr(text.data(), text.size())).asPtr())));
}

// Numbers of 64 bits come as text, and zeros not at all.
int64_t number_at(const Json& object, const char* field) {
  return std::stoll(object.value(field, "0"));
}

std::string key_of(std::string_view key) {
  return to_base64(concat(kPrefix, key));
}

std::string end_of(std::string prefix) {
  ++prefix.back();
  return key_of(prefix);
}

Json to_json(const Etcd::Test& test) {
  using Kind = Etcd::Test::Kind;
  if (test.kind == Kind::kValue) {
    return {{"key", key_of(test.key)}, {"target", "VALUE"}, {"value", to_base64(test.value)}};
  }
  return {{"key", key_of(test.key)},
          {"target", "MOD"},
          {"result", test.kind == Kind::kPresent ? "GREATER" : "EQUAL"},
          {"mod_revision", concat(test.revision)}};
}

Json to_json(const Etcd::Operation& operation) {
  using Kind = Etcd::Operation::Kind;
  Json fields = {{"key", key_of(operation.key)}};
  if (operation.kind == Kind::kPut) {
    fields["value"] = to_base64(operation.value);
    fields["lease"] = concat(operation.lease);
  }
  const char* name = operation.kind == Kind::kGet   ? "request_range"
                     : operation.kind == Kind::kPut ? "request_put"
                                                    : "request_delete_range";
  Json plain = {{name, fields}};
  if (!operation.condition) {
    return plain;
  }
  return {{"request_txn",
           {{"compare", Json::array({to_json(*operation.condition)})}, {"success", Json::array({plain})}}}};
}

template <typename Item>
Json to_array(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) {
    array.push_back(to_json(item));
  }
  return array;
}

Etcd::Entry entry_of(const Json& pair) {
  return {bytes_at(pair, "key").substr(kPrefix.size()), bytes_at(pair, "value"),
          number_at(pair, "mod_revision")};
}

void add_entries(const Json& range, Etcd::Answer& answer) {
  for (const Json& pair : range.value("kvs", Json::array())) {
    answer.entries.push_back(entry_of(pair));
  }
}

std::string transaction_request(const Etcd::Transaction& transaction) {
  return Json{{"compare", to_array(transaction.tests)},
              {"success", to_array(transaction.then)},
              {"failure", to_array(transaction.otherwise)}}
      .dump();
}

std::string range_request(const std::string& prefix, const std::string& after, size_t limit,
                          int64_t revision) {
  return Json{{"key", key_of(after.empty() ? prefix : prefix + after + '\0')},
              {"range_end", end_of(prefix)},
              {"limit", concat(limit)},
              {"revision", concat(revision)}}
      .dump();
}

std::string watch_request(const std::string& prefix, int64_t revision) {
  return Json{
      {"create_request",
       {{"key", key_of(prefix)}, {"range_end", end_of(prefix)}, {"start_revision", concat(revision + 1)}}}}
      .dump();
}

// Of a transaction, or a range.
Etcd::Answer parse_answer(const std::string& text) {
  const Json json = Json::parse(text);
  Etcd::Answer answer{json.value("succeeded", false) || json.value("more", false),
                      number_at(json.at("header"), "revision"),
                      {}};
  add_entries(json, answer);
  for (const Json& response : json.value("responses", Json::array())) {
    add_entries(response.value("response_range", Json::object()), answer);
  }
  return answer;
}

std::vector<Etcd::Entry> parse_changes(const std::string& line) {
  const Json json = Json::parse(line);
  if (!json.contains("result") || json.at("result").value("canceled", false)) {
    fail(ErrorCode::UNAVAILABLE, "etcd has ended a watch: ", printable(line));
  }
  std::vector<Etcd::Entry> changes;
  for (const Json& event : json.at("result").value("events", Json::array())) {
    changes.push_back(entry_of(event.at("kv")));
    if (event.value("type", "PUT") == "DELETE") {
      changes.back().value.reset();
    }
  }
  return changes;
}

}  // namespace

Etcd::Etcd(MutualTls& tls, kj::Timer& timer, std::vector<std::string> endpoints,
           std::chrono::milliseconds deadline)
    : tls_(tls), timer_(timer), endpoints_(std::move(endpoints)), deadline_(deadline) {}

Async<Etcd::Answer> Etcd::run(Transaction transaction) {
  auto posting = post("/v3/kv/txn", transaction_request(transaction));
  const std::string text = co_await kj::mv(posting);
  co_return parse_answer(text);
}

kj::Promise<std::optional<Etcd::Entry>> Etcd::get(std::string key) {
  return run({{}, {Operation::get(std::move(key))}}).then([](const Answer& answer) {
    return answer.entries.empty() ? std::nullopt : std::optional(answer.entries.front());
  });
}

Async<Etcd::Answer> Etcd::range(std::string prefix, std::string after, size_t limit, int64_t revision) {
  auto posting = post("/v3/kv/range", range_request(prefix, after, limit, revision));
  const std::string text = co_await kj::mv(posting);
  co_return parse_answer(text);
}

Async<int64_t> Etcd::grant_lease(std::chrono::seconds lifetime) {
  auto posting = post("/v3/lease/grant", concat(R"({"TTL": )", lifetime.count(), "}"));
  const std::string text = co_await kj::mv(posting);
  co_return number_at(Json::parse(text), "ID");
}

Async<void> Etcd::renew_lease(int64_t lease) {
  auto posting = post("/v3/lease/keepalive", concat(R"({"ID": ")", lease, R"("})"));
  const std::string text = co_await kj::mv(posting);
  if (number_at(Json::parse(text).value("result", Json::object()), "TTL") <= 0) {
    fail(ErrorCode::UNAVAILABLE, "this node's lease in etcd has expired");
  }
}

Async<void> Etcd::watch(std::string prefix, int64_t revision, Watcher watcher) {
  const std::string body = watch_request(prefix, revision);
  const std::string path = "/v3/watch";
  const std::shared_ptr<Line> line = co_await take_line();
  auto response = co_await send(*line, path, body);
  std::string unread;
  std::vector<char> buffer(kReadBytes);
  while (unread.size() < kMaxAnswerBytes) {
    const size_t size = co_await response.body->tryRead(buffer.data(), 1, buffer.size());
    if (size == 0) {
      break;
    }
    unread.append(buffer.data(), size);
    std::vector<Entry> changes;
    for (size_t end = unread.find('\n'); end != std::string::npos; end = unread.find('\n')) {
      std::ranges::move(parse_changes(unread.substr(0, end)), std::back_inserter(changes));
      unread.erase(0, end + 1);
    }
    if (!changes.empty()) {
      auto reporting = watcher(std::move(changes));
      co_await kj::mv(reporting);
    }
  }
  fail(ErrorCode::UNAVAILABLE, "etcd has hung up");
}

Async<std::string> Etcd::post(std::string path, std::string body) {
  const size_t attempt = attempt_;
  try {
    auto answering = within<std::string>(timer_, deadline_, "no answer", exchange(path, body));
    co_return co_await kj::mv(answering);
  } catch (...) {
    give_up(attempt, current_failure().message);
  }
}

Async<std::string> Etcd::exchange(std::string path, std::string body) {
  while (busy_ >= kMaxLines) {
    co_await freed_.wait();
  }
  ++busy_;
  KJ_DEFER(--busy_; freed_.notify());
  const size_t attempt = attempt_;
  const std::shared_ptr<Line> line = co_await take_line();
  auto response = co_await send(*line, path, body);
  const kj::String text = co_await response.body->readAllText(kMaxAnswerBytes);
  if (response.statusCode != 200) {
    fail(ErrorCode::UNAVAILABLE, printable(text.cStr()));
  }
  if (attempt == attempt_) {
    idle_.push_back(line);
  }
  co_return text.cStr();
}

Async<std::shared_ptr<Etcd::Line>> Etcd::take_line() {
  if (!idle_.empty()) {
    KJ_DEFER(idle_.pop_back());
    co_return idle_.back();
  }
  const auto line = std::make_shared<Line>();
  auto dialing = tls_.dial(endpoints_[attempt_ % endpoints_.size()]);
  line->stream = co_await kj::mv(dialing);
  line->client = kj::newHttpClient(headers_, *line->stream);
  co_return line;
}

kj::Promise<kj::HttpClient::Response> Etcd::send(Line& line, const std::string& path,
                                                 const std::string& body) {
  kj::HttpHeaders headers(headers_);
  headers.set(kj::HttpHeaderId::HOST, kClusterName);
  auto request = line.client->request(kj::HttpMethod::POST, path.c_str(), headers, uint64_t{body.size()});
  auto written = request.body->write(body.data(), body.size());
  return written.attach(kj::mv(request.body)).then([response = kj::mv(request.response)]() mutable {
    return kj::mv(response);
  });
}

void Etcd::give_up(size_t attempt, const std::string& cause) {
  if (attempt == attempt_) {
    ++attempt_;
    idle_.clear();
  }
  fail(ErrorCode::UNAVAILABLE, "etcd at ", endpoints_[attempt % endpoints_.size()], " can't be used: ", cause,
       cause.find("OpenSSL") == std::string::npos
           ? ""
           : "; are its certificate and cluster.certificates of one authority?");
}

}  // namespace ramet
