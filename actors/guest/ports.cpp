#include "ramet/actors/guest/ports.h"

#include "ramet/schema/rpc/byte_streams.h"

namespace ramet {
namespace {

using agent::StreamAnswer;
using Socket = kj::Own<kj::AsyncIoStream>;

// What the stream and its input share.
class Channel : public kj::Refcounted {
 public:
  Channel(AgentLink& agent, Socket socket, api::ByteSink::Client output)
      : agent_(kj::addRef(agent)), socket_(kj::mv(socket)), delivered_(deliver(kj::mv(output)).fork()) {}

  kj::Promise<void> when_delivered() { return delivered_.addBranch(); }

  kj::Promise<void> write(capnp::Data::Reader data) {
    agent_->touch();
    return socket_->write(data.begin(), data.size()).catch_([](kj::Exception&& /*broken_pipe*/) {
      fail(ErrorCode::UNAVAILABLE, "the guest's side of the stream is closed");
    });
  }

  void end_input() { socket_->shutdownWrite(); }

 private:
  kj::Promise<void> deliver(api::ByteSink::Client output) {
    return pump(*socket_, output)
        .then([this, output]() mutable {
          if (!agent_->is_connected()) {
            fail(ErrorCode::UNAVAILABLE, "the stream was cut: its VM was suspended, stopped or rebooted");
          }
          return end_sink(output);
        })
        .attach(agent_->use());
  }

  kj::Own<AgentLink> agent_;
  Socket socket_;
  kj::ForkedPromise<void> delivered_;
};

class StreamServer final : public CancellableServer<api::PortStream> {
 public:
  explicit StreamServer(kj::Own<Channel> channel) : channel_(kj::mv(channel)) {}

 private:
  kj::Promise<void> wait(WaitContext /*context*/) override { return channel_->when_delivered(); }

  kj::Own<Channel> channel_;
};

class InputServer final : public CancellableServer<api::ByteSink> {
 public:
  explicit InputServer(kj::Own<Channel> channel) : channel_(kj::mv(channel)) {}

 private:
  kj::Promise<void> write(WriteContext context) override {
    return channel_->write(context.getParams().getData());
  }

  kj::Promise<void> end(EndContext /*context*/) override {
    channel_->end_input();
    return kj::READY_NOW;
  }

  kj::Own<Channel> channel_;
};

kj::Promise<void> ask_for_port(kj::AsyncIoStream& socket, uint16_t port) {
  struct Exchange {
    uint16_t port;
    uint8_t answer;
  };
  const auto exchange = std::make_shared<Exchange>(Exchange{port, 0});
  return socket.write(&exchange->port, sizeof port)
      .then([&socket, exchange] { return socket.read(&exchange->answer, 1); })
      .then(
          [exchange, port] {
            const auto answer = static_cast<StreamAnswer>(exchange->answer);
            if (answer != StreamAnswer::CONNECTED && port == GuestPort::kSsh) {
              fail(ErrorCode::PROGRAM_NOT_FOUND, "the guest has no SSH server; install openssh-server in it");
            }
            if (answer != StreamAnswer::CONNECTED) {
              fail(ErrorCode::PORT_CLOSED, "nothing in the guest listens on port ", port, " of its loopback");
            }
          },
          [](kj::Exception&& /*closed*/) { fail(ErrorCode::UNAVAILABLE, "the guest's agent has hung up"); });
}

}  // namespace

kj::Promise<GuestPort> open_guest_port(AgentLink& agent, uint16_t port, api::ByteSink::Client output) {
  auto joined = agent.dial_stream().then([&agent, port](Socket socket) {
    auto asked = agent.within(agent.deadlines().answer, "the guest did not take the connection",
                              ask_for_port(*socket, port));
    return asked.then([socket = kj::mv(socket)]() mutable { return kj::mv(socket); });
  });
  return joined
      .then([&agent, output](Socket socket) mutable {
        auto channel = kj::refcounted<Channel>(agent, kj::mv(socket), output);
        return GuestPort{kj::heap<InputServer>(kj::addRef(*channel)),
                         kj::heap<StreamServer>(kj::mv(channel))};
      })
      .attach(agent.use());
}

}  // namespace ramet
