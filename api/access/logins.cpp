#include "ramet/api/access/logins.h"

#include <algorithm>

#include "ramet/actors/rules/traits.h"
#include "ramet/api/access/digest.h"
#include "ramet/api/access/tickets.h"
#include "ramet/api/gateway/previews.h"
#include "ramet/storage/catalog/changes/tokens.h"

namespace ramet {
namespace {

constexpr std::string_view kSecretPrefix = "ramet_";
constexpr size_t kRandomBytes = 24;

kj::Exception expiry() {
  return to_exception({ErrorCode::UNAUTHENTICATED, "the token has expired"});
}

std::optional<Message<records::Token>> find_token(const storage::Catalog& catalog, std::string_view secret) {
  const std::string_view rest = secret.substr(std::min(secret.size(), kSecretPrefix.size()));
  const std::string_view id = rest.substr(0, rest.find('_'));
  const auto token = is_id(TokenKind::kPrefix, id) ? catalog.find_token(TokenId(id)) : std::nullopt;
  return token && is_same_secret(view((*token)->getHash()), sha256_hex(secret)) ? token : std::nullopt;
}

// The token, and then its makers. Empty if one of them is gone: in a cluster, a token may have been made on
// one node while its maker was revoked on another.
std::vector<Message<records::Token>> lineage_of(const storage::Catalog& catalog, const TokenId& id) {
  std::vector<Message<records::Token>> lineage;
  for (std::string next = id.str(); !next.empty(); next = lineage.back()->getInfo().getMaker()) {
    const auto token = catalog.find_token(TokenId(next));
    if (!token || lineage.size() == api::MAX_TOKEN_DEPTH) {
      return {};
    }
    lineage.push_back(*token);
  }
  return lineage;
}

void bind_to_maker(api::TokenInfo::Builder token, api::TokenInfo::Reader maker) {
  token.setMaker(maker.getId());
  if (const int64_t end = maker.getExpiresUnixNanos();
      end > 0 && (token.getExpiresUnixNanos() == 0 || token.getExpiresUnixNanos() > end)) {
    token.setExpiresUnixNanos(end);
  }
}

}  // namespace

bool has_expired(api::TokenInfo::Reader token) {
  return token.getExpiresUnixNanos() > 0 && token.getExpiresUnixNanos() <= unix_nanos_now();
}

TokenSession::TokenSession(api::TokenInfo::Reader token, kj::Timer& timer, std::shared_ptr<Registry> registry)
    : rights_(token), id_(token.getId()), registry_(std::move(registry)) {
  auto revoked = kj::newPromiseAndFulfiller<void>();
  end_ = kj::mv(revoked.fulfiller);
  kj::Promise<void> expired = kj::NEVER_DONE;
  if (token.getExpiresUnixNanos() > 0) {
    expired = timer.afterDelay((token.getExpiresUnixNanos() - unix_nanos_now()) * kj::NANOSECONDS);
  }
  ended_ = revoked.promise.exclusiveJoin(expired.then([] { return kj::Promise<void>(expiry()); })).fork();
  registry_->emplace(id_, this);
}

TokenSession::TokenSession(kj::Own<TokenSession> whole, const VmId& vm)
    : rights_(*Message<api::TokenInfo>(whole->rights().token()).with([&](auto root) {
        root.getScope().setVm(vm.str());
      })),
      id_(whole->id_) {
  auto expired = kj::newPromiseAndFulfiller<void>();
  end_ = kj::mv(expired.fulfiller);
  auto ended = whole->when_ended();
  ended_ = ended.attach(kj::mv(whole)).exclusiveJoin(kj::mv(expired.promise)).fork();
}

TokenSession::~TokenSession() noexcept(false) {
  if (registry_) {
    registry_->erase(id_);
  }
}

void TokenSession::revoke() {
  end_->reject(to_exception({ErrorCode::UNAUTHENTICATED, "the token has been revoked"}));
}

kj::Maybe<capnp::Capability::Client> TokenSession::inboundCall(uint64_t interface_id, uint16_t method_id,
                                                               capnp::Capability::Client /*target*/) {
  // The timer stands still while the host sleeps.
  if (has_expired(rights_.token())) {
    end_->reject(expiry());
    return capnp::Capability::Client(expiry());
  }
  if (const std::string_view refusal = rights_.refusal_of(interface_id, method_id); !refusal.empty()) {
    return capnp::Capability::Client(to_exception({ErrorCode::PERMISSION_DENIED, std::string(refusal)}));
  }
  return nullptr;
}

kj::Maybe<capnp::Capability::Client> TokenSession::outboundCall(uint64_t /*interface_id*/,
                                                                uint16_t /*method_id*/,
                                                                capnp::Capability::Client /*target*/) {
  return nullptr;
}

Logins::Logins(Runtime& runtime, kj::Timer& timer) : runtime_(runtime), timer_(timer) {
  runtime_.on_deleted_token([this](const TokenId& id) { end_session(id); });
}

kj::Own<TokenSession> Logins::session(std::string_view secret) {
  const auto token = find_token(runtime_.services().catalog, secret);
  if (token) {
    return session(TokenId((*token)->getInfo().getId()));
  }
  if (const auto ticket = Ticket::verify(secret, preview_key(runtime_.services()))) {
    return kj::refcounted<TokenSession>(session(ticket->token), ticket->vm);
  }
  fail(ErrorCode::UNAUTHENTICATED, "this node doesn't know that token; it may have been revoked");
}

bool Logins::is_alive(const TokenId& id) const {
  const auto lineage = lineage_of(runtime_.services().catalog, id);
  return !lineage.empty() && !has_expired(lineage.front()->getInfo());
}

kj::Own<TokenSession> Logins::session(const TokenId& id) {
  const auto lineage = lineage_of(runtime_.services().catalog, id);
  if (lineage.empty()) {
    fail(ErrorCode::UNAUTHENTICATED, "the token has been revoked");
  }
  const auto info = lineage.front()->getInfo();
  if (has_expired(info)) {
    kj::throwFatalException(expiry());
  }
  const auto held = sessions_->find(id);
  return held != sessions_->end() ? kj::addRef(*held->second)
                                  : kj::refcounted<TokenSession>(info, timer_, sessions_);
}

kj::Promise<Logins::Issued> Logins::issue(const Rights& issuer,
                                          api::Tenant::CreateTokenParams::Reader wishes) {
  const std::chrono::milliseconds lifetime(wishes.getLifetimeMillis());
  if (wishes.getLifetimeMillis() > api::MAX_WAIT_MILLIS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a token may last for up to 365 days, or with 0 for ever");
  }
  require_valid_line("a token's description", wishes.getDescription());
  if (wishes.getStandalone() && !issuer.token().getScope().isAdmin()) {
    fail(ErrorCode::PERMISSION_DENIED, "only an administrator makes tokens that outlive their maker");
  }
  // The node's own token has no id, and no end.
  const bool has_maker = issuer.token().getId().size() > 0 && !wishes.getStandalone();
  if (has_maker && lineage_of(runtime_.services().catalog, TokenId(issuer.token().getId())).size() ==
                       api::MAX_TOKEN_DEPTH) {
    fail(ErrorCode::INVALID_ARGUMENT, "tokens may make each other ", api::MAX_TOKEN_DEPTH,
         " deep; make a standalone one");
  }
  runtime_.services().disk.require_room_for_record();
  const TokenId id = TokenId::generate();
  const int64_t now = unix_nanos_now();
  const Issued issued{concat(kSecretPrefix, id, "_", random_hex(kRandomBytes)),
                      issuer.delegate(runtime_.services().catalog, wishes.getScope()).with([&](auto root) {
                        root.setId(id.str());
                        root.setDescription(wishes.getDescription());
                        root.setCreatedUnixNanos(now);
                        root.setExpiresUnixNanos(
                            lifetime.count() == 0 ? 0 : now + std::chrono::nanoseconds(lifetime).count());
                        if (has_maker) {
                          bind_to_maker(root, issuer.token());
                        }
                      })};
  const auto record = Message<records::Token>::build([&](auto root) {
    root.setInfo(*issued.info);
    root.setHash(sha256_hex(issued.secret));
  });
  return runtime_
      .commit([record](storage::Transaction& transaction) { storage::add_token(transaction, record); })
      .then([issued] { return issued; });
}

kj::Promise<void> Logins::revoke(const Rights& revoker, const TokenId& id) {
  const auto token = runtime_.services().catalog.find_token(id);
  if (!token || !revoker.sees((*token)->getInfo())) {
    fail(ErrorCode::NOT_FOUND, "there is no token '", id, "'");
  }
  // The catalog's own word of it may come after this answer.
  const auto ended = std::make_shared<std::vector<TokenId>>();
  auto deleted = runtime_.commit([id, ended](storage::Transaction& transaction) {
    storage::delete_token(transaction, id);
    *ended = transaction.notes.deleted_tokens;
  });
  return deleted.then(
      [this, ended] { std::ranges::for_each(*ended, [this](const TokenId& each) { end_session(each); }); });
}

void Logins::end_session(const TokenId& id) {
  if (const auto held = sessions_->find(id); held != sessions_->end()) {
    held->second->revoke();
  }
}

}  // namespace ramet
