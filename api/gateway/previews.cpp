#include "ramet/api/gateway/previews.h"

#include <algorithm>
#include <charconv>

#include "ramet/actors/rules/traits.h"
#include "ramet/api/access/digest.h"
#include "ramet/api/access/tickets.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/api/rpc/waking.h"
#include "ramet/storage/catalog/shared_keys.h"

namespace ramet {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr uint64_t kNever = 0;

uint64_t unix_millis_now() {
  return unix_nanos_now() / 1'000'000;
}

std::string load_key(const Services& services) {
  const fs::path path = services.settings.home / "preview.key";
  if (!fs::exists(path)) {
    replace_file(path, random_hex(kKeyBytes));
  }
  std::string key = read_file(path);
  if (key.size() < kKeyBytes) {
    fail(ErrorCode::CORRUPT, path, " is too short to be a key; remove it to get a new one");
  }
  return key;
}

// What a token says of itself.
struct Terms {
  uint64_t expiry_millis = kNever;
  std::string maker;

  static Terms of(std::string_view token) {
    Terms terms;
    std::from_chars(token.begin(), token.end(), terms.expiry_millis);
    if (const size_t dot = token.find('.'); dot != std::string_view::npos) {
      terms.maker = token.substr(dot + 1);
    }
    return terms;
  }
};

std::string make_token(const std::string& key, const PreviewTarget& target, uint32_t epoch,
                       const Terms& terms) {
  const std::string maker = terms.maker.empty() ? "" : "." + terms.maker;
  const std::string claim = concat(target.vm, " ", target.port, " ", terms.expiry_millis,
                                   epoch == 0 ? "" : concat(" ", epoch), maker);
  return concat(terms.expiry_millis, "-", hmac_hex(key, claim), maker);
}

bool is_public(api::VmPolicy::Reader policy, uint16_t port) {
  return std::ranges::count(items_of(policy.getPublicPorts()), port) > 0;
}

class GitStream final : public CancellableServer<api::PortStream> {
 public:
  explicit GitStream(kj::Promise<void> served) : served_(served.fork()) {}

 private:
  kj::Promise<void> wait(WaitContext /*context*/) override { return served_.addBranch(); }

  kj::ForkedPromise<void> served_;
};

// Who may see one preview, at the moment of this object's making.
class Admittance {
 public:
  Admittance(Backend& backend, PreviewTarget target)
      : backend_(backend), target_(std::move(target)), record_(backend.catalog.find_vm(target_.vm)) {}

  [[nodiscard]] std::string tenant() const { return record_ ? (*record_)->getTenant() : ""; }

  [[nodiscard]] bool is_good(std::string_view token) const {
    const Terms terms = Terms::of(token);
    const auto is_signed_with = [&](const std::string& key) {
      const std::string good = make_token(key, target_, record_ ? (*record_)->getPreviewEpoch() : 0, terms);
      return is_same_secret(token, good);
    };
    // The node's own key signed the URLs from before it joined its cluster.
    const Services& services = backend_.runtime.services();
    return (is_signed_with(preview_key(services)) || is_signed_with(load_key(services))) &&
           (terms.expiry_millis == kNever || unix_millis_now() < terms.expiry_millis) &&
           (terms.maker.empty() || backend_.logins.is_alive(TokenId(terms.maker)));
  }

  // The token is a good one, or empty. Throws `unauthenticated` if the visitor may not see it, and else
  // returns a promise that fails when that comes to be so.
  [[nodiscard]] kj::Promise<void> admit(const std::string& token) const {
    const bool has_token = !token.empty();
    if (!has_token && !(record_ && is_public((*record_)->getPolicy(), target_.port))) {
      fail(ErrorCode::UNAUTHENTICATED,
           "this preview is private, or doesn't exist; use the whole URL that `ramet url` prints, or get a "
           "new one if yours has expired or was revoked");
    }
    auto updated = backend_.runtime.host().vm_updated.wait().then([token] { return token; });
    auto ended = has_token ? when_ended(Terms::of(token)) : kj::NEVER_DONE;
    return updated.exclusiveJoin(ended.then([] { return std::string(); }))
        .then([&backend = backend_, target = target_](const std::string& left) {
          const Admittance now(backend, target);
          return now.admit(!left.empty() && now.is_good(left) ? left : "");
        });
  }

 private:
  [[nodiscard]] kj::Promise<void> when_ended(const Terms& terms) const {
    kj::Promise<void> ended = kj::NEVER_DONE;
    if (terms.expiry_millis != kNever) {
      const uint64_t left = terms.expiry_millis - std::min(terms.expiry_millis, unix_millis_now());
      ended = backend_.timer.afterDelay(left * kj::MILLISECONDS);
    }
    if (terms.maker.empty()) {
      return ended;
    }
    auto session = backend_.logins.session(TokenId(terms.maker));
    auto revoked = session->when_ended().catch_([](kj::Exception&& /*that_is_its_end*/) {});
    return ended.exclusiveJoin(revoked.attach(kj::mv(session)));
  }

  Backend& backend_;
  PreviewTarget target_;
  std::optional<storage::VmRecord> record_;
};

// Cuts a visitor's stream when its right ends.
class Visitor final : public capnp::MembranePolicy, public kj::Refcounted {
 public:
  Visitor(kj::Promise<void> shut_out, FairLimit::Slot slot)
      : shut_out_(shut_out.fork()), slot_(std::move(slot)) {}

  kj::Maybe<capnp::Capability::Client> inboundCall(uint64_t /*interface_id*/, uint16_t /*method_id*/,
                                                   capnp::Capability::Client /*target*/) override {
    return nullptr;
  }
  kj::Maybe<capnp::Capability::Client> outboundCall(uint64_t /*interface_id*/, uint16_t /*method_id*/,
                                                    capnp::Capability::Client /*target*/) override {
    return nullptr;
  }
  kj::Own<MembranePolicy> addRef() override { return kj::addRef(*this); }
  kj::Maybe<kj::Promise<void>> onRevoked() override { return shut_out_.addBranch(); }

 private:
  kj::ForkedPromise<void> shut_out_;
  FairLimit::Slot slot_;
};

class PreviewsServer final : public CancellableServer<previews::Previews> {
 public:
  explicit PreviewsServer(Backend& backend) : backend_(backend) {}

 private:
  kj::Promise<void> open(OpenContext context) override {
    const auto params = context.getParams();
    const PreviewTarget target{VmId(params.getVm()), params.getPort()};
    require_valid_port(target.port);
    const Admittance admittance(backend_, target);
    backend_.catalog.require_no_handover(target.vm.str());
    // Of several good ones, the gateway wants to know of the first.
    const auto tokens = items_of(params.getTokens());
    const auto good =
        std::ranges::find_if(tokens, [&](auto token) { return admittance.is_good(view(token)); });
    const std::string token = good == tokens.end() ? "" : *good;
    auto shut_out = admittance.admit(token);
    FairLimit::Slot slot = backend_.preview_streams.try_take(admittance.tenant());
    if (!slot) {
      fail(ErrorCode::UNAVAILABLE, "its tenant has its share of the node's previews open");
    }
    context.getResults().setToken(token);
    auto visitor = kj::refcounted<Visitor>(kj::mv(shut_out), std::move(slot));
    return answer_with_port(backend_.runtime, target.vm, target.port, context)
        .then([context, visitor = kj::mv(visitor)]() mutable {
          auto results = context.getResults();
          results.setInput(capnp::membrane(results.getInput(), visitor->addRef()));
          results.setStream(capnp::membrane(results.getStream(), visitor->addRef()));
        });
  }

  kj::Promise<void> ticket(TicketContext context) override {
    const Ticket wanted{VmId(context.getParams().getVm()), TokenId(context.getParams().getToken())};
    context.getResults().setSecret(wanted.secret(preview_key(backend_.runtime.services())));
    return kj::READY_NOW;
  }

  kj::Promise<void> openGit(OpenGitContext context) override {
    answer_with_git(context, [this](auto stream) { return backend_.git_server.serve(kj::mv(stream)); });
    return kj::READY_NOW;
  }

  Backend& backend_;
};

}  // namespace

api::PortStream::Client serve_stream_end(kj::Promise<void> served) {
  return kj::heap<GitStream>(kj::mv(served));
}

std::string preview_key(const Services& services) {
  const auto shared = services.catalog.shared(storage::shared_keys::kSecret);
  return shared ? *shared : load_key(services);
}

void describe_preview(const Services& services, api::VmInfo::Reader vm, api::TokenInfo::Reader maker,
                      api::Vm::PreviewParams::Reader params, api::Preview::Builder preview) {
  const PreviewTarget target{VmId(vm.getId()), params.getPort() != 0 ? params.getPort() : vm.getDevPort()};
  const uint64_t lifetime = params.getLifetimeMillis();
  if (target.port == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "VM ", target.vm, " has no dev server, so name a port from 1 to 65535");
  }
  require_valid_port(target.port);
  if (lifetime > api::MAX_WAIT_MILLIS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a preview's token may last for up to 365 days, or with 0 for ever");
  }
  if (services.settings.preview_url.empty()) {
    fail(ErrorCode::WRONG_STATE, "this node serves no previews; set gateway.listen");
  }
  const bool needs_token = !is_public(vm.getPolicy(), target.port);
  const std::string origin = PreviewSite::parse(services.settings.preview_url).origin_of(target);
  const std::string token =
      make_token(preview_key(services), target, vm.getPreviewEpoch(),
                 {lifetime == 0 ? kNever : unix_millis_now() + lifetime, maker.getId()});
  preview.setOrigin(origin);
  preview.setToken(token);
  preview.setUrl(needs_token ? concat(origin, "/?", kTokenParameter, "=", token) : origin + "/");
}

previews::Previews::Client make_previews(Backend& backend) {
  // At the node's start, so that no call waits for the file to be written.
  if (const Services& services = backend.runtime.services();
      !fs::exists(services.settings.home / "preview.key")) {
    load_key(services);
  }
  return kj::heap<PreviewsServer>(backend);
}

}  // namespace ramet
