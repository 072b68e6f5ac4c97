#include "ramet/cluster/previews.h"

#include <kj/encoding.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <charconv>

#include "ramet/cluster/preview_address.h"
#include "ramet/cluster/waking.h"
#include "ramet/storage/shared_keys.h"

namespace ramet {
namespace {

constexpr size_t kKeyBytes = 32;
constexpr size_t kSignatureBytes = 16;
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

std::string make_token(const std::string& key, const PreviewTarget& target, uint64_t expiry_millis) {
  const std::string claim = concat(target.vm, " ", target.port, " ", expiry_millis);
  std::array<uint8_t, EVP_MAX_MD_SIZE> signature{};
  ::HMAC(::EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(std::string_view(claim)).data(),
         claim.size(), signature.data(), nullptr);
  return concat(expiry_millis, "-", kj::encodeHex(kj::arrayPtr(signature.data(), kSignatureBytes)).cStr());
}

bool is_good(const std::string& key, const PreviewTarget& target, std::string_view token) {
  uint64_t expiry_millis = kNever;
  std::from_chars(token.begin(), token.end(), expiry_millis);
  const std::string good = make_token(key, target, expiry_millis);
  return token.size() == good.size() && CRYPTO_memcmp(token.data(), good.data(), good.size()) == 0 &&
         (expiry_millis == kNever || unix_millis_now() < expiry_millis);
}

bool is_public(api::VmPolicy::Reader policy, uint16_t port) {
  return std::ranges::count(items_of(policy.getPublicPorts()), port) > 0;
}

class GitStream final : public api::PortStream::Server {
 public:
  explicit GitStream(kj::Promise<void> served) : served_(served.fork()) {}

 private:
  kj::Promise<void> wait(WaitContext context) override {
    allow_cancellation(context);
    return served_.addBranch();
  }

  kj::ForkedPromise<void> served_;
};

class PreviewsServer final : public previews::Previews::Server {
 public:
  explicit PreviewsServer(Backend& backend) : runtime_(backend.runtime), git_server_(backend.git_server) {}

 private:
  kj::Promise<void> open(OpenContext context) override {
    const auto params = context.getParams();
    const PreviewTarget target{VmId(params.getVm()), params.getPort()};
    require_valid_port(target.port);
    for (const auto token : params.getTokens()) {
      // The node's own key signed the URLs from before it joined its cluster.
      if (is_good(preview_key(runtime_.services()), target, view(token)) ||
          is_good(load_key(runtime_.services()), target, view(token))) {
        context.getResults().setToken(token);
      }
    }
    const auto record = runtime_.services().catalog.find_vm(target.vm);
    runtime_.services().catalog.require_unpledged(target.vm.str());
    if (!context.getResults().hasToken() && !(record && is_public((*record)->getPolicy(), target.port))) {
      fail(ErrorCode::UNAUTHENTICATED,
           "this preview is private, or doesn't exist; use the whole URL that `ramet url` prints");
    }
    return answer_with_port(runtime_, target.vm, target.port, context);
  }

  kj::Promise<void> openGit(OpenGitContext context) override {
    answer_with_git(context, [this](auto stream) { return git_server_.serve(kj::mv(stream)); });
    return kj::READY_NOW;
  }

  Runtime& runtime_;
  GitServer& git_server_;
};

}  // namespace

api::PortStream::Client serve_stream_end(kj::Promise<void> served) {
  return kj::heap<GitStream>(kj::mv(served));
}

std::string preview_key(const Services& services) {
  const auto shared = services.catalog.shared(storage::shared_keys::kSecret);
  return shared ? *shared : load_key(services);
}

void describe_preview(const Services& services, api::VmInfo::Reader vm, api::Vm::PreviewParams::Reader params,
                      api::Preview::Builder preview) {
  const PreviewTarget target{VmId(vm.getId()), params.getPort() != 0 ? params.getPort() : vm.getDevPort()};
  const uint64_t lifetime = params.getLifetimeMillis();
  if (target.port == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "VM ", target.vm, " has no dev server, so name a port from 1 to 65535");
  }
  if (lifetime > api::MAX_WAIT_MILLIS) {
    fail(ErrorCode::INVALID_ARGUMENT, "a preview's token may last for up to 365 days, or with 0 for ever");
  }
  if (services.settings.preview_url.empty()) {
    fail(ErrorCode::WRONG_STATE, "this node serves no previews; set gateway.listen");
  }
  const bool needs_token = !is_public(vm.getPolicy(), target.port);
  const std::string origin = PreviewSite::parse(services.settings.preview_url).origin_of(target);
  const std::string token =
      make_token(preview_key(services), target, lifetime == 0 ? kNever : unix_millis_now() + lifetime);
  preview.setOrigin(origin);
  preview.setToken(token);
  preview.setUrl(needs_token ? concat(origin, "/?", kTokenParameter, "=", token) : origin + "/");
}

previews::Previews::Client make_previews(Backend& backend) {
  return kj::heap<PreviewsServer>(backend);
}

}  // namespace ramet
