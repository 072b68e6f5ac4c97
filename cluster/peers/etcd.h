// A client of etcd's v3 API, in its JSON form. All keys lie behind "ramet/". Every failure is `unavailable`,
// and a change that has failed may yet take effect. Nothing is sent twice.
#pragma once

#include <kj/compat/http.h>

#include <chrono>

#include "ramet/cluster/peers/mutual_tls.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet {

class Etcd {
 public:
  // etcd's default limit is 128, of which a conditional operation takes one more.
  static constexpr size_t kMaxOperations = 120;

  struct Entry {
    std::string key;
    std::optional<std::string> value;  // None in a change that deletes it.
    int64_t revision = 0;              // Of its last change.
  };

  struct Test {
    enum class Kind { kPresent, kValue, kRevision };

    static Test absent(std::string key) { return revision_is(std::move(key), 0); }
    static Test present(std::string key) { return {Kind::kPresent, std::move(key), "", 0}; }
    static Test value_is(std::string key, std::string value) {
      return {Kind::kValue, std::move(key), std::move(value), 0};
    }
    static Test revision_is(std::string key, int64_t revision) {
      return {Kind::kRevision, std::move(key), "", revision};
    }

    Kind kind;
    std::string key;
    std::string value;
    int64_t revision;
  };

  struct Operation {
    enum class Kind { kGet, kPut, kErase };

    static Operation get(std::string key) { return {Kind::kGet, std::move(key), "", 0, {}}; }
    static Operation put(std::string key, std::string value, int64_t lease = 0) {
      return {Kind::kPut, std::move(key), std::move(value), lease, {}};
    }
    static Operation erase(std::string key) { return {Kind::kErase, std::move(key), "", 0, {}}; }

    [[nodiscard]] Operation only_if(Test test) const { return {kind, key, value, lease, std::move(test)}; }

    Kind kind;
    std::string key;
    std::string value;
    int64_t lease;
    std::optional<Test> condition;
  };

  struct Transaction {
    std::vector<Test> tests;
    std::vector<Operation> then;
    std::vector<Operation> otherwise{};
  };

  struct Answer {
    bool succeeded = false;  // Of a range: there are more.
    int64_t revision = 0;
    std::vector<Entry> entries;
  };

  using Watcher = std::function<kj::Promise<void>(std::vector<Entry>)>;

  Etcd(MutualTls& tls, kj::Timer& timer, std::vector<std::string> endpoints,
       std::chrono::milliseconds deadline);

  Async<Answer> run(Transaction transaction);
  kj::Promise<std::optional<Entry>> get(std::string key);

  // The keys that have this prefix and come after `prefix + after`, as of a revision, or else now.
  Async<Answer> range(std::string prefix, std::string after, size_t limit, int64_t revision = 0);

  Async<int64_t> grant_lease(std::chrono::seconds lifetime);
  Async<void> renew_lease(int64_t lease);

  // Reports the changes after this revision, in order, until it fails.
  Async<void> watch(std::string prefix, int64_t revision, Watcher watcher);

 private:
  struct Line {
    MutualTls::Stream stream;
    kj::Own<kj::HttpClient> client;
  };

  Async<std::string> post(std::string path, std::string body);
  Async<std::string> exchange(std::string path, std::string body);
  Async<std::shared_ptr<Line>> take_line();
  kj::Promise<kj::HttpClient::Response> send(Line& line, const std::string& path, const std::string& body);

  // Also moves on to the next endpoint.
  [[noreturn]] void give_up(size_t attempt, const std::string& cause);

  MutualTls& tls_;
  kj::Timer& timer_;
  std::vector<std::string> endpoints_;
  std::chrono::milliseconds deadline_;
  kj::HttpHeaderTable headers_;
  size_t attempt_ = 0;
  std::vector<std::shared_ptr<Line>> idle_;
  size_t busy_ = 0;
  Condition freed_;
};

}  // namespace ramet
