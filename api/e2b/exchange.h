// One HTTP request to E2B's API, and its answer.
#pragma once

#include "ramet/api/e2b/json.h"
#include "ramet/api/gateway/http_reader.h"

namespace ramet::e2b {

// What the API says of a sandbox that is gone or paused. It is 502 in HTTP.
constexpr ErrorCode kSandboxGone = ErrorCode::REMOTE_FAILED;

// What it says of a route that it doesn't serve. It is 501.
constexpr ErrorCode kNotServed = ErrorCode::INCOMPATIBLE;

unsigned status_for(ErrorCode code);

class Exchange {
 public:
  static constexpr size_t kMaxJsonBytes = 4 * kMiB;

  // How long a request may stand still, and how long one of JSON may take in all.
  static constexpr auto kJsonPatience = 10 * kj::SECONDS;
  static constexpr auto kStreamPatience = 120 * kj::SECONDS;
  static constexpr auto kJsonDeadline = 60 * kj::SECONDS;

  Exchange(kj::Timer& timer, kj::AsyncIoStream& client, HttpReader& request, const HttpHead& head);

  // This comes before `path` and `query`. Throws `invalidArgument`.
  void parse_target();

  [[nodiscard]] const HttpHead& head() const { return head_; }
  [[nodiscard]] const std::vector<std::string>& path() const { return path_; }
  [[nodiscard]] std::string query(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> all_in_query(std::string_view name) const;
  [[nodiscard]] std::optional<uint64_t> number_in_query(std::string_view name) const;

  // Unpacked, if it is gzipped.
  kj::AsyncInputStream& body();
  Async<std::string> read_text();

  // After the body. Resolves if the client leaves.
  kj::Promise<void> when_hung_up();

  void add_field(std::string name, std::string value) { answer_.add(std::move(name), std::move(value)); }

  // Null is no content.
  kj::Promise<void> answer(unsigned status, const Json& content);

  // An answer in pieces. They go out whole and in order, even if a promise for one is dropped.
  void begin_stream(unsigned status, std::string content_type);
  kj::Promise<void> write(std::string_view piece);
  kj::Promise<void> end_stream(std::string_view last_piece = "");

  [[nodiscard]] bool has_answered() const { return answer_.status != 0; }
  [[nodiscard]] bool keeps_alive() const { return keeps_alive_; }
  kj::Timer& timer() { return timer_; }

 private:
  class Body;

  void begin(unsigned status);
  [[nodiscard]] std::string framed(std::string_view piece) const;
  kj::Promise<void> send(std::string_view bytes);
  Async<std::string> read_all();

  kj::Timer& timer_;
  kj::AsyncIoStream& client_;
  HttpReader& request_;
  const HttpHead& head_;
  std::vector<std::string> path_;
  std::vector<HttpHead::Field> query_;
  kj::Duration patience_ = kStreamPatience;
  kj::Own<kj::AsyncInputStream> body_;
  HttpHead answer_;
  std::string unsent_;  // The head, which goes out with the first piece.
  bool keeps_alive_ = false;
  kj::ForkedPromise<void> sent_ = kj::Promise<void>(kj::READY_NOW).fork();
};

}  // namespace ramet::e2b
