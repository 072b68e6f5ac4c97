// A login to a node's API, on a thread of its own. The call after a lost connection makes a new one.
#pragma once

#include <optional>
#include <stop_token>

#include "ramet/actors/core/io_thread.h"
#include "ramet/schema/api.capnp.h"
#include "ramet/schema/error.h"

namespace ramet::fleet {

class Link {
 public:
  using Tenant = api::Tenant::Client;

  // May wait on the event loop. The pointer owns the connection.
  using Dial = std::function<std::shared_ptr<Tenant>(kj::AsyncIoContext&)>;

  using Call = std::function<kj::Promise<void>(Tenant&)>;
  using Finish = std::function<void(const std::optional<Failure>&)>;

  explicit Link(Dial dial);
  ~Link();

  // From any thread. Makes the call after the delay. `finish` is called once, also if the link is closed. The
  // call is cancelled at the stop.
  void run(Call call, Finish finish, std::chrono::milliseconds delay = {}, const std::stop_token& stop = {});

  // From any other thread. Fails every call, now and later, and ends the thread.
  void close();
  [[nodiscard]] bool is_closed();

 private:
  struct Loop;
  struct Job;

  void post(IoThread::Job job);
  void dial(kj::AsyncIoContext& io, const Job& job);
  void begin(kj::AsyncIoContext& io, const std::shared_ptr<Job>& job);

  Dial dial_;
  std::unique_ptr<Loop> loop_;  // For the thread alone.
  std::mutex mutex_;
  std::unique_ptr<IoThread> thread_;
};

}  // namespace ramet::fleet
