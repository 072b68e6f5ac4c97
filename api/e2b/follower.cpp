#include "ramet/api/e2b/follower.h"

#include <kj/vector.h>

#include <boost/algorithm/string/case_conv.hpp>
#include <cstring>

#include "ramet/api/e2b/connect_protocol.h"
#include "ramet/schema/rpc/connection.h"

namespace ramet::e2b {
namespace {

Json event(const char* kind, Json details) {
  Json message;
  message["event"][kind] = std::move(details);
  return message;
}

// In the words of Go's os/exec.
Json describe_exit(api::Exit::Reader exit) {
  if (exit.isTimedOut()) {
    fail(ErrorCode::DEADLINE_EXCEEDED, "the command took longer than its timeout, and was killed");
  }
  const char* signal = exit.isSignal() ? ::sigdescr_np(exit.getSignal()) : nullptr;
  const std::string status =
      exit.isCode() ? concat("exit status ", unsigned{exit.getCode()})
                    : "signal: " + boost::to_lower_copy(std::string(signal != nullptr ? signal : "unknown"));
  Json end = {
      {"exitCode", exit.isCode() ? exit.getCode() : -1}, {"exited", exit.isCode()}, {"status", status}};
  if (end["exitCode"] != 0) {
    end["error"] = status;
  }
  return end;
}

}  // namespace

class Follower::Sink final : public CancellableServer<api::ByteSink> {
 public:
  Sink(std::weak_ptr<Follower> follower, const char* stream)
      : follower_(std::move(follower)), stream_(stream) {}

 private:
  // A write that fails leaves its output with the guest, for whoever attaches next.
  kj::Promise<void> write(WriteContext context) override {
    const auto follower = follower_.lock();
    if (!follower) {
      fail(ErrorCode::UNAVAILABLE, "nobody follows the command any more");
    }
    // The first output may come before the answer to its start.
    if (follower->readers_.empty()) {
      return follower->joined_.wait().then([this, context] { return write(context); });
    }
    return follower->pass_on(stream_, bytes_of(context.getParams().getData()));
  }

  kj::Promise<void> end(EndContext /*context*/) override { return kj::READY_NOW; }

  std::weak_ptr<Follower> follower_;
  const char* stream_;
};

api::ByteSink::Client Follower::sink_for(const char* stream) {
  return kj::heap<Sink>(weak_from_this(), stream);
}

void Follower::begin(api::Process::Client running) {
  running_ = kj::mv(running);
  exit_ = running_.waitRequest()
              .send()
              .then([](auto ended) { return Message<api::Exit>(ended.getExit()); })
              .fork();
}

// The slowest reader sets the command's pace.
kj::Promise<void> Follower::pass_on(const char* stream, Bytes output) {
  const Json message = event("data", {{stream, to_base64(view(output))}});
  kj::Vector<kj::Promise<void>> writes;
  for (auto& [reader, left] : readers_) {
    writes.add(write_message(*reader, message)
                   .exclusiveJoin(left.wait())
                   .catch_([](kj::Exception&& /*it_has_left*/) {}));
  }
  return kj::joinPromises(writes.releaseAsArray());
}

Async<void> Follower::stream_to(Exchange& exchange) {
  const Json start = event("start", {{"pid", process.pid}});
  auto starting = write_message(exchange, start);
  readers_.try_emplace(&exchange);
  KJ_DEFER(readers_.erase(&exchange));
  joined_.notify();
  co_await kj::mv(starting);
  const Message<api::Exit> exit = co_await exit_.addBranch();
  const Json end = event("end", describe_exit(*exit));
  co_await write_message(exchange, end);
}

}  // namespace ramet::e2b
