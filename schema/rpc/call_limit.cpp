#include "ramet/schema/rpc/call_limit.h"

#include <capnp/rpc.capnp.h>

#include <set>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

using Network = capnp::TwoPartyVatNetworkBase;
using Incoming = kj::Maybe<kj::Own<capnp::IncomingRpcMessage>>;
using capnp::rpc::twoparty::VatId;

class LimitedConnection final : public Network::Connection {
 public:
  LimitedConnection(kj::Own<Network::Connection> inner, size_t limit)
      : inner_(kj::mv(inner)), limit_(limit) {}

  VatId::Reader getPeerVatId() override { return inner_->getPeerVatId(); }
  kj::Own<capnp::RpcFlowController> newStream() override { return inner_->newStream(); }
  kj::Promise<void> shutdown() override { return inner_->shutdown(); }

  kj::Own<capnp::OutgoingRpcMessage> newOutgoingMessage(unsigned first_segment_words) override {
    return inner_->newOutgoingMessage(first_segment_words);
  }

  kj::Promise<Incoming> receiveIncomingMessage() override {
    return inner_->receiveIncomingMessage().then([this](Incoming incoming) {
      KJ_IF_MAYBE (message, incoming) {
        count((*message)->getBody().getAs<capnp::rpc::Message>());
      }
      return incoming;
    });
  }

 private:
  void count(capnp::rpc::Message::Reader message) {
    if (message.isCall()) {
      open_.insert(message.getCall().getQuestionId());
    } else if (message.isBootstrap()) {
      open_.insert(message.getBootstrap().getQuestionId());
    } else if (message.isFinish()) {
      open_.erase(message.getFinish().getQuestionId());
    }
    if (open_.size() > limit_) {
      fail(ErrorCode::NO_CAPACITY, "a connection may have ", limit_, " calls open");
    }
  }

  kj::Own<Network::Connection> inner_;
  size_t limit_;
  std::set<uint32_t> open_;
};

class LimitedNetwork final : public Network {
 public:
  LimitedNetwork(Network& inner, size_t limit) : inner_(inner), limit_(limit) {}

  kj::Maybe<kj::Own<Connection>> connect(VatId::Reader vat) override {
    KJ_IF_MAYBE (connection, inner_.connect(vat)) {
      return wrap(kj::mv(*connection));
    }
    return nullptr;
  }

  kj::Promise<kj::Own<Connection>> accept() override {
    return inner_.accept().then([this](kj::Own<Connection> connection) { return wrap(kj::mv(connection)); });
  }

 private:
  kj::Own<Connection> wrap(kj::Own<Connection> connection) const {
    return kj::heap<LimitedConnection>(kj::mv(connection), limit_);
  }

  Network& inner_;
  size_t limit_;
};

}  // namespace

kj::Own<Network> limit_open_calls(Network& network, size_t limit) {
  return kj::heap<LimitedNetwork>(network, limit);
}

}  // namespace ramet
