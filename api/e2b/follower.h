// A command that the gateway is attached to. Only one client can be, so all the streams that follow a command
// share one of these.
#pragma once

#include "ramet/api/e2b/exchange.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet::e2b {

// A command that this API has started.
struct Process {
  std::string id;
  uint32_t pid = 0;
  bool has_terminal = false;
  Json notes;  // Its "config" and "tag" as E2B has them, and whether it takes "stdin".
};

class Follower : public std::enable_shared_from_this<Follower> {
 public:
  explicit Follower(Process followed) : process(std::move(followed)) {}

  // Sets the sinks of a request to `exec` or `attach`.
  template <typename Request>
  void take_output(Request& request) {
    request.setStdout(sink_for(process.has_terminal ? "pty" : "stdout"));
    request.setStderr(sink_for("stderr"));
  }

  void begin(api::Process::Client running);

  // Writes the command's events, from now to its end.
  Async<void> stream_to(Exchange& exchange);

  Process process;

 private:
  class Sink;

  api::ByteSink::Client sink_for(const char* stream);
  kj::Promise<void> pass_on(const char* stream, Bytes output);

  std::map<Exchange*, Condition> readers_;  // A wait for a reader's condition fails when that has left.
  Condition joined_;
  api::Process::Client running_ = nullptr;
  kj::ForkedPromise<Message<api::Exit>> exit_ = nullptr;
};

}  // namespace ramet::e2b
