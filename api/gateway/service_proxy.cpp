#include "ramet/api/gateway/service_proxy.h"

#include <kj/encoding.h>

#include <boost/algorithm/string/predicate.hpp>

#include "ramet/actors/rules/grants.h"

namespace ramet {
namespace {

using Grant = Message<records::Grant>;

// A WebSocket's client needs it.
class Entropy final : public kj::EntropySource {
  void generate(kj::ArrayPtr<kj::byte> buffer) override { fill_random({buffer.begin(), buffer.size()}); }
};

Grant find_grant(const storage::Catalog& catalog, const VmId& vm, const std::string& name) {
  const storage::VmRecord record = catalog.vm(vm);
  for (const auto grant : record->getGrants()) {
    if (grant.getInfo().isService() &&
        view(grant.getInfo().getGuestUrl()) == concat(guest_origin(), kServicePath, name)) {
      return Grant(grant);
    }
  }
  fail(ErrorCode::PERMISSION_DENIED, "this VM has no grant for a service '", printable(name), "'");
}

// Servers differ in what they decode before they resolve "..", so this takes the widest view.
void require_below_base(std::string_view target) {
  std::string path(target.substr(0, target.find('?')));
  for (int round = 0; round < 2; ++round) {
    path = view(bytes_of(kj::decodeBinaryUriComponent(kj::arrayPtr(path.data(), path.size())).asPtr()));
  }
  std::ranges::replace(path, '\\', '/');
  for (std::string_view rest = path; !rest.empty();) {
    std::string_view segment = take_field(rest, '/');
    if (segment.substr(0, segment.find_first_of(";#?")) == "..") {
      fail(ErrorCode::PERMISSION_DENIED, "a path must stay below the service's URL");
    }
  }
}

// Each change of a VM's grants is an event.
kj::Promise<void> fail_when_revoked(Runtime& runtime, const VmId& vm, const std::string& name,
                                    const std::string& url) {
  if (view(find_grant(runtime.services().catalog, vm, name)->getInfo().getService()) != url) {
    fail(ErrorCode::PERMISSION_DENIED, "the service '", name, "' has another URL by now");
  }
  return runtime.when_new_events().then([=, &runtime] { return fail_when_revoked(runtime, vm, name, url); });
}

}  // namespace

Async<void> pass_to_service(Runtime& runtime, Outside& outside, const kj::HttpHeaderTable& table, VmId vm,
                            HttpCall call) {
  const storage::Catalog& catalog = runtime.services().catalog;
  const std::string_view tail = call.url.substr(kServicePath.size());
  const std::string name(tail.substr(0, tail.find_first_of("/?")));
  const Grant grant = find_grant(catalog, vm, name);
  require_below_base(tail.substr(name.size()));
  if (call.method == kj::HttpMethod::TRACE) {
    fail(ErrorCode::PERMISSION_DENIED, "TRACE would show the key");
  }
  const std::string url = grant->getInfo().getService();
  const Remote remote = Remote::parse(*Message<api::Remote>::build([&](auto root) { root.setUrl(url); }));
  std::string target = concat(remote.path, tail.substr(name.size()));
  target.insert(0, target.starts_with('/') ? "" : "/");

  const std::string header = grant->getUsername();
  const std::string key = catalog.vault().password_of(*grant);
  kj::HttpHeaders headers(table);
  call.headers.forEach([&](kj::StringPtr field, kj::StringPtr value) {
    // KJ's client would take "100 Continue" for the answer.
    if (!boost::iequals(field.cStr(), header) && !boost::iequals(field.cStr(), "Expect")) {
      headers.add(field, value);
    }
  });
  headers.set(kj::HttpHeaderId::HOST, remote.authority.c_str());
  headers.add(header.c_str(), key.c_str());

  auto connecting = outside.connect(catalog.vm(vm)->getTenant(), remote);
  auto stream = co_await kj::mv(connecting);
  Entropy entropy;
  kj::HttpClientSettings settings;
  settings.entropySource = entropy;
  auto client = kj::newHttpClient(table, *stream, settings);
  auto service = kj::newHttpService(*client);
  auto revoked = fail_when_revoked(runtime, vm, name, url);
  auto passing = service->request(call.method, target.c_str(), headers, call.body, call.response)
                     .catch_([&remote](kj::Exception&& /*failure*/) {
                       fail(ErrorCode::REMOTE_FAILED, remote.authority, " hung up, or gave no valid answer");
                     })
                     .exclusiveJoin(kj::mv(revoked));
  co_await kj::mv(passing);
}

}  // namespace ramet
