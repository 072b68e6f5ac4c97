// One end of a Cap'n Proto RPC connection. Destroying it closes the stream and breaks its capabilities.
#pragma once

#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>

#include <chrono>

namespace ramet {

class Connection {
 public:
  // Without a bootstrap capability to offer, this end is the client.
  using Offer = kj::Maybe<capnp::Capability::Client>;

  struct Limits {
    size_t message_bytes;
    size_t open_calls;  // The peer's, until it has released their results.
  };

  // To a peer that is not trusted. Its messages are bounded in size, and none is read while its unanswered
  // calls, or the messages that it has yet to take, exceed a multiple of that size.
  static kj::Own<Connection> guarded(kj::Own<kj::AsyncIoStream> stream, kj::Timer& timer, Offer offer,
                                     Limits limits);

  // Between Ramet's own processes.
  static kj::Own<Connection> plain(kj::Own<kj::AsyncIoStream> stream, Offer offer);
  static kj::Own<Connection> with_descriptors(kj::Own<kj::AsyncCapabilityStream> stream, Offer offer);

  Connection(kj::Own<kj::AsyncIoStream> stream, kj::Own<capnp::TwoPartyVatNetwork> network, Offer offer,
             size_t max_open_calls = SIZE_MAX);

  // The capability that the other end offers.
  template <typename Interface>
  typename Interface::Client peer() {
    return bootstrap().castAs<Interface>();
  }

  kj::Promise<void> when_closed() { return network_->onDisconnect(); }

 private:
  capnp::Capability::Client bootstrap();

  kj::Own<kj::AsyncIoStream> stream_;
  kj::Own<capnp::TwoPartyVatNetwork> network_;
  kj::Own<capnp::TwoPartyVatNetworkBase> limited_network_;
  capnp::RpcSystem<capnp::rpc::twoparty::VatId> rpc_;
};

inline kj::Duration to_kj(std::chrono::nanoseconds duration) {
  return duration.count() * kj::NANOSECONDS;
}

inline bool is_disconnect(const kj::Exception& exception) {
  return exception.getType() == kj::Exception::Type::DISCONNECTED;
}

// Lets a call be cancelled when its caller is gone. From Cap'n Proto 1.0 on, CMakeLists.txt says so in the
// schemas.
template <typename Context>
void allow_cancellation([[maybe_unused]] Context& context) {
#if CAPNP_VERSION_MAJOR < 1
  context.allowCancellation();
#endif
}

// A server all of whose calls may be cancelled.
template <typename Interface>
class CancellableServer : public Interface::Server {
 public:
  virtual ~CancellableServer() noexcept(false) = default;

  capnp::Capability::Server::DispatchCallResult dispatchCall(
      uint64_t interface_id, uint16_t method_id,
      capnp::CallContext<capnp::AnyPointer, capnp::AnyPointer> call) override {
    allow_cancellation(call);
    return Interface::Server::dispatchCall(interface_id, method_id, call);
  }
};

// Drops a promise's result.
template <typename Value>
kj::Promise<void> done(kj::Promise<Value>&& promise) {
  return promise.then([](Value&& /*result*/) {});
}

// For background tasks whose failure needs no action, such as serving a peer that may hang up.
kj::TaskSet::ErrorHandler& ignore_failures();

}  // namespace ramet
