#include "ramet/console/session.h"

#include <deque>
#include <map>

#include "ramet/api/client/client.h"
#include "ramet/console/json_codec.h"
#include "ramet/schema/rpc/async.h"
#include "ramet/schema/rpc/condition.h"

namespace ramet::console {
namespace {

using capnp::DynamicCapability;
using capnp::DynamicStruct;
using Results = capnp::Response<DynamicStruct>;

constexpr size_t kMaxLoginBytes = 4 << 10;
constexpr size_t kMaxRequestBytes = 1 << 20;
constexpr size_t kMaxUnsentBytes = 64 << 20;
constexpr size_t kMaxOpenCalls = 256;
constexpr size_t kMaxSteps = 8;
constexpr auto kLoginDeadline = 10 * kj::SECONDS;
constexpr auto kShortestChangeInterval = 250 * kj::MILLISECONDS;

// Stands in for the page, where a call takes a capability.
class Listener final : public DynamicCapability::Server {
 public:
  using Push = std::function<kj::Promise<void>(std::string_view method, DynamicStruct::Reader params)>;

  Listener(capnp::InterfaceSchema schema, const std::shared_ptr<Push>& push) : Server(schema), push_(push) {}

 private:
  kj::Promise<void> call(capnp::InterfaceSchema::Method method,
                         capnp::CallContext<DynamicStruct, DynamicStruct> context) override {
    const auto push = push_.lock();
    return push ? (*push)(view(method.getProto().getName()), context.getParams()) : kj::READY_NOW;
  }

  std::weak_ptr<Push> push_;
};

class Session {
 public:
  Session(kj::AsyncIoContext& io, fs::path home, ModelSource model, kj::Own<kj::WebSocket> socket)
      : io_(io),
        timer_(io.provider->getTimer()),
        home_(std::move(home)),
        model_source_(std::move(model)),
        socket_(kj::mv(socket)) {}

  kj::Promise<void> run() {
    // The last word is why it ends.
    auto served = serve().catch_([this](kj::Exception&& failure) {
      calls_.clear();
      send_failure(0, to_failure(failure));
      is_ending_ = true;
      return timer_.afterDelay(kLoginDeadline);
    });
    return served.exclusiveJoin(write_all())
        .exclusiveJoin(overflowed_.wait())
        .catch_([](kj::Exception&& /*the_page_is_gone*/) {});
  }

 private:
  struct Call {
    std::shared_ptr<Listener::Push> push;
    Condition acknowledged;
    kj::Own<Results> results;
    kj::Promise<void> running = nullptr;
    bool is_done = false;
  };

  Async<void> serve() {
    auto silence = timer_.afterDelay(kLoginDeadline).then([] { return Message<Request>(); });
    const Message<Request> first = co_await receive(kMaxLoginBytes).exclusiveJoin(kj::mv(silence));
    // On the node's socket, no token would be the administrator's.
    if (!first->isLogin() || first->getLogin().size() == 0) {
      fail(ErrorCode::UNAUTHENTICATED, "log in first, with an administrator's token");
    }
    // KJ's own conversion to a string ends at a zero byte.
    client_.emplace(io_, Target{home_, "", std::string(view(first->getLogin()))});
    const auto login = co_await client_->tenant().infoRequest().send();
    if (!login.getToken().getScope().isAdmin()) {
      fail(ErrorCode::PERMISSION_DENIED, "the console needs an administrator's token");
    }
    model_ = model_source_();
    send(concat(R"({"id":)", first->getId(), R"(,"results":)",
                json_.encode(capnp::toDynamic(api::Tenant::InfoResults::Reader(login))), "}"));
    auto conversing = read_all().exclusiveJoin(report_changes());
    co_await kj::mv(conversing);
  }

  kj::Promise<Message<Request>> receive(size_t max_bytes) {
    return socket_->receive(max_bytes).then([this](kj::WebSocket::Message frame) {
      if (!frame.is<kj::String>()) {
        fail(ErrorCode::UNAVAILABLE, "the page has left");
      }
      return Message<Request>::build(
          [&](Request::Builder root) { json_.decode(view(frame.get<kj::String>().asPtr()), root); });
    });
  }

  Async<void> read_all() {
    for (;;) {
      const Message<Request> request = co_await receive(kMaxRequestBytes);
      std::erase_if(calls_, [](const auto& entry) { return entry.second.is_done; });
      const auto open = calls_.find(request->getId());
      if (request->isCall() && open == calls_.end()) {
        begin(request);
      } else if (request->isAcknowledge() && open != calls_.end()) {
        open->second.acknowledged.notify();
      } else if (request->isRelease() && open != calls_.end()) {
        calls_.erase(open);
      }
    }
  }

  // The actor is outside of the token's membrane, so this also sees to it that the page ends with its token.
  Async<void> report_changes() {
    for (uint64_t revision = 0;;) {
      auto request = model_->awaitChangeRequest();
      request.setRevision(revision);
      const auto change = co_await request.send();
      co_await client_->tenant().infoRequest().send();
      revision = change.getRevision();
      send(concat(R"({"id":0,"ticks":)", change.getTicks(), "}"));
      co_await timer_.afterDelay(kShortestChangeInterval);
    }
  }

  void begin(const Message<Request>& request) {
    const uint32_t id = request->getId();
    if (calls_.size() == kMaxOpenCalls) {
      send_failure(id, {ErrorCode::UNAVAILABLE, concat(kMaxOpenCalls, " calls are under way; try again")});
      return;
    }
    Call& call = calls_[id];
    call.push = std::make_shared<Listener::Push>(
        [this, id, &call](std::string_view method, DynamicStruct::Reader params) {
          send(concat(R"({"id":)", id, R"(,"push":")", method, R"(","params":)", json_.encode(params), "}"));
          return call.acknowledged.wait();
        });
    call.running = perform(request, call).eagerlyEvaluate([this, id, &call](kj::Exception&& failure) {
      send_failure(id, to_failure(failure));
      call.is_done = true;
    });
  }

  Async<void> perform(Message<Request> request, Call& call) {
    const auto steps = request->getCall().getSteps();
    if (steps.size() < 1 || steps.size() > kMaxSteps) {
      fail(ErrorCode::INVALID_ARGUMENT, "a call has from 1 to ", kMaxSteps, " steps");
    }
    if (request->getCall().isModel()) {
      co_await client_->tenant().infoRequest().send();
    }
    auto answering = send_steps(request->getCall(), call);
    Results results = co_await kj::mv(answering);
    send(concat(R"({"id":)", request->getId(), R"(,"results":)", json_.encode(results), "}"));
    if (request->getCall().getKeep()) {
      call.results = kj::heap<Results>(kj::mv(results));
    } else {
      call.is_done = true;
    }
  }

  kj::Promise<Results> send_steps(Request::Call::Reader wanted, const Call& call) {
    DynamicCapability::Client target = start_of(wanted);
    for (unsigned index = 0;; ++index) {
      const auto step = wanted.getSteps()[index];
      auto request = target.newRequest(step.getMethod());
      json_.decode(view(step.getParams()), request);
      for (const auto name : step.getListen()) {
        const auto field = request.getSchema().getFieldByName(name);
        request.set(field,
                    DynamicCapability::Client(kj::heap<Listener>(field.getType().asInterface(), call.push)));
      }
      auto answer = request.send();
      if (index + 1 == wanted.getSteps().size()) {
        return answer.then([](Results results) { return results; });
      }
      target = answer.get(step.getTake()).releaseAs<DynamicCapability>();
    }
  }

  DynamicCapability::Client start_of(Request::Call::Reader wanted) {
    if (!wanted.isKept()) {
      return wanted.isModel() ? DynamicCapability::Client(kj::cp(*model_))
                              : DynamicCapability::Client(kj::cp(client_->tenant()));
    }
    const auto kept = calls_.find(wanted.getKept().getCall());
    if (kept == calls_.end() || kept->second.results.get() == nullptr) {
      fail(ErrorCode::NOT_FOUND, "those results are not kept");
    }
    return kept->second.results->get(wanted.getKept().getField()).as<DynamicCapability>();
  }

  void send_failure(uint32_t id, const Failure& failure) {
    send(concat(R"({"id":)", id, R"(,"error":{"code":")", name_of(failure.code), R"(","message":)",
                json_.quote(failure.message), "}}"));
  }

  void send(std::string frame) {
    // A page that doesn't read loses its connection, and then asks anew.
    if (unsent_bytes_ > kMaxUnsentBytes) {
      overflowed_.notify();
    } else if (!is_ending_) {
      unsent_bytes_ += frame.size();
      unsent_.push_back(std::move(frame));
    }
    sendable_.notify();
  }

  Async<void> write_all() {
    while (!is_ending_ || !unsent_.empty()) {
      if (unsent_.empty()) {
        co_await sendable_.wait();
        continue;
      }
      const kj::ArrayPtr<const kj::byte> frame = data_of(bytes_of(std::string_view(unsent_.front())));
      co_await socket_->send(frame);
      unsent_bytes_ -= frame.size();
      unsent_.pop_front();
    }
    co_await socket_->close(1000, "");
  }

  kj::AsyncIoContext& io_;
  kj::Timer& timer_;
  fs::path home_;
  ModelSource model_source_;
  kj::Own<kj::WebSocket> socket_;
  JsonCodec json_;
  std::deque<std::string> unsent_;
  size_t unsent_bytes_ = 0;
  Condition sendable_;
  Condition overflowed_;
  bool is_ending_ = false;
  std::optional<Client> client_;
  std::shared_ptr<Model::Client> model_;
  std::map<uint32_t, Call> calls_;
};

}  // namespace

kj::Promise<void> serve_session(kj::AsyncIoContext& io, const fs::path& home, ModelSource model,
                                kj::Own<kj::WebSocket> socket) {
  auto session = kj::heap<Session>(io, home, std::move(model), kj::mv(socket));
  auto running = session->run();
  return running.attach(kj::mv(session));
}

}  // namespace ramet::console
