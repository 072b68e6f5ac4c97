// Tokens, and the sessions of those who have logged in with one.
#pragma once

#include <capnp/membrane.h>

#include "ramet/actors/node/runtime.h"
#include "ramet/api/access/rights.h"

namespace ramet {

// All that was done with one token. As a membrane, it refuses what the scope doesn't cover, and breaks every
// capability when the token ends.
class TokenSession final : public capnp::MembranePolicy, public kj::Refcounted {
 public:
  using Registry = std::map<TokenId, TokenSession*>;

  TokenSession(api::TokenInfo::Reader token, kj::Timer& timer, std::shared_ptr<Registry> registry);

  // That of a ticket, which is for one VM and ends with its token's session.
  TokenSession(kj::Own<TokenSession> whole, const VmId& vm);
  ~TokenSession() noexcept(false) override;

  [[nodiscard]] const Rights& rights() const { return rights_; }

  // Never resolves, and fails with `unauthenticated`.
  kj::Promise<void> when_ended() { return ended_.addBranch(); }
  void revoke();

  kj::Maybe<capnp::Capability::Client> inboundCall(uint64_t interface_id, uint16_t method_id,
                                                   capnp::Capability::Client target) override;
  kj::Maybe<capnp::Capability::Client> outboundCall(uint64_t interface_id, uint16_t method_id,
                                                    capnp::Capability::Client target) override;
  kj::Own<MembranePolicy> addRef() override { return kj::addRef(*this); }
  kj::Maybe<kj::Promise<void>> onRevoked() override { return when_ended(); }

 private:
  Rights rights_;
  TokenId id_;
  std::shared_ptr<Registry> registry_;  // Null for a ticket.
  kj::Own<kj::PromiseFulfiller<void>> end_;
  kj::ForkedPromise<void> ended_ = nullptr;
};

// Makes, checks and revokes tokens. A secret is "ramet_ID_RANDOM". It is for the I/O thread.
class Logins {
 public:
  struct Issued {
    std::string secret;
    Message<api::TokenInfo> info;
  };

  Logins(Runtime& runtime, kj::Timer& timer);
  Logins(const Logins&) = delete;
  ~Logins() { runtime_.on_deleted_token(nullptr); }

  // For a token's secret, or a ticket's. Throws `unauthenticated`.
  kj::Own<TokenSession> session(std::string_view secret);

  // For something that was made with this token, and ends with it. Throws the same.
  kj::Own<TokenSession> session(const TokenId& id);

  // Whether the token and all its makers exist, and have not expired.
  [[nodiscard]] bool is_alive(const TokenId& id) const;

  kj::Promise<Issued> issue(const Rights& issuer, api::Tenant::CreateTokenParams::Reader wishes);
  kj::Promise<void> revoke(const Rights& revoker, const TokenId& id);

 private:
  void end_session(const TokenId& id);

  Runtime& runtime_;
  kj::Timer& timer_;
  std::shared_ptr<TokenSession::Registry> sessions_ = std::make_shared<TokenSession::Registry>();
};

bool has_expired(api::TokenInfo::Reader token);

}  // namespace ramet
