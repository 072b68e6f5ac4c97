#include "ramet/schema/rpc/connection.h"

#include "ramet/schema/control.capnp.h"
#include "ramet/schema/rpc/call_limit.h"

namespace ramet {
namespace {

using capnp::rpc::twoparty::Side;

constexpr size_t kBacklogMessages = 4;

// At this limit the peer's answers wait too, so it is far above what the streams of one client have in
// flight.
constexpr size_t kUnansweredMessages = 64;

Side side_of(const Connection::Offer& offer) {
  return offer == nullptr ? Side::CLIENT : Side::SERVER;
}

capnp::RpcSystem<capnp::rpc::twoparty::VatId> make_rpc(capnp::TwoPartyVatNetworkBase& network,
                                                       Connection::Offer offer) {
  KJ_IF_MAYBE (capability, offer) {
    return capnp::makeRpcServer(network, kj::mv(*capability));
  }
  return capnp::makeRpcClient(network);
}

// Stops reading from a peer that sends calls and doesn't take the answers.
class ThrottledStream final : public kj::AsyncIoStream {
 public:
  ThrottledStream(kj::Own<kj::AsyncIoStream> inner, kj::Timer& timer, size_t max_queued_bytes)
      : inner_(kj::mv(inner)), timer_(timer), max_queued_bytes_(max_queued_bytes) {}

  void watch(capnp::TwoPartyVatNetwork& network) { network_ = &network; }

  kj::Promise<size_t> tryRead(void* buffer, size_t min_bytes, size_t max_bytes) override {
    if (broken_ || network_->getCurrentQueueSize() <= max_queued_bytes_) {
      return inner_->tryRead(buffer, min_bytes, max_bytes);
    }
    return timer_.afterDelay(5 * kj::MILLISECONDS).then([=, this] {
      return tryRead(buffer, min_bytes, max_bytes);
    });
  }

  kj::Promise<void> write(const void* buffer, size_t size) override {
    return note_failure(inner_->write(buffer, size));
  }
  kj::Promise<void> write(kj::ArrayPtr<const kj::ArrayPtr<const kj::byte>> pieces) override {
    return note_failure(inner_->write(pieces));
  }
  kj::Promise<void> whenWriteDisconnected() override { return inner_->whenWriteDisconnected(); }
  void shutdownWrite() override { inner_->shutdownWrite(); }

 private:
  // After a failed write the queue never drains, and only a read finds the connection's end.
  kj::Promise<void> note_failure(kj::Promise<void> write) {
    return write.catch_([this](kj::Exception&& exception) {
      broken_ = true;
      kj::throwFatalException(kj::mv(exception));
    });
  }

  kj::Own<kj::AsyncIoStream> inner_;
  kj::Timer& timer_;
  size_t max_queued_bytes_;
  capnp::TwoPartyVatNetwork* network_ = nullptr;
  bool broken_ = false;
};

class IgnoreFailures final : public kj::TaskSet::ErrorHandler {
  void taskFailed(kj::Exception&& /*exception*/) override {}
};

}  // namespace

kj::Own<Connection> Connection::guarded(kj::Own<kj::AsyncIoStream> stream, kj::Timer& timer, Offer offer,
                                        Limits limits) {
  capnp::ReaderOptions options;
  options.traversalLimitInWords = limits.message_bytes / sizeof(capnp::word);
  auto throttled = kj::heap<ThrottledStream>(kj::mv(stream), timer, kBacklogMessages * limits.message_bytes);
  auto network = kj::heap<capnp::TwoPartyVatNetwork>(*throttled, side_of(offer), options);
  throttled->watch(*network);
  auto connection =
      kj::heap<Connection>(kj::mv(throttled), kj::mv(network), kj::mv(offer), limits.open_calls);
  connection->rpc_.setFlowLimit(kUnansweredMessages * options.traversalLimitInWords);
  return connection;
}

kj::Own<Connection> Connection::plain(kj::Own<kj::AsyncIoStream> stream, Offer offer) {
  auto network = kj::heap<capnp::TwoPartyVatNetwork>(*stream, side_of(offer));
  return kj::heap<Connection>(kj::mv(stream), kj::mv(network), kj::mv(offer));
}

kj::Own<Connection> Connection::with_descriptors(kj::Own<kj::AsyncCapabilityStream> stream, Offer offer) {
  // This reads no further than each message's end. Cap'n Proto 1's default reads ahead, and so may lose a
  // message's descriptors or give them to another.
  auto messages = kj::heap<capnp::AsyncCapabilityMessageStream>(*stream);
  auto network =
      kj::heap<capnp::TwoPartyVatNetwork>(*messages, control::MAX_FILES_PER_MESSAGE, side_of(offer));
  return kj::heap<Connection>(kj::mv(stream), network.attach(kj::mv(messages)), kj::mv(offer));
}

Connection::Connection(kj::Own<kj::AsyncIoStream> stream, kj::Own<capnp::TwoPartyVatNetwork> network,
                       Offer offer, size_t max_open_calls)
    : stream_(kj::mv(stream)),
      network_(kj::mv(network)),
      limited_network_(limit_open_calls(*network_, max_open_calls)),
      rpc_(make_rpc(*limited_network_, kj::mv(offer))) {}

capnp::Capability::Client Connection::bootstrap() {
  capnp::MallocMessageBuilder message(8);
  auto vat = message.getRoot<capnp::rpc::twoparty::VatId>();
  vat.setSide(Side::SERVER);
  return rpc_.bootstrap(vat);
}

kj::TaskSet::ErrorHandler& ignore_failures() {
  static IgnoreFailures handler;
  return handler;
}

}  // namespace ramet
