#include "ramet/node/emulated/emulated_bucket.h"

#include <set>

#include <kj/compat/http.h>
#include <kj/compat/url.h>
#include <openssl/crypto.h>

#include <pugixml.hpp>

#include "ramet/api/git/outside.h"
#include "ramet/api/rpc/listening.h"
#include "ramet/node/recovering.h"
#include "ramet/storage/bucket/objects/key.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet {
namespace {

constexpr size_t kNamesPerPage = 100'000;

std::string text_of(const pugi::xml_document& document) {
  std::ostringstream text;
  document.save(text, "", pugi::format_raw);
  return text.str();
}

// It waits for the directory's disk on the event loop, which matters little beside an emulated host.
class DirectoryRelay final : private kj::HttpService {
 public:
  DirectoryRelay(kj::AsyncIoContext& io, const fs::path& directory)
      : store_(storage::open_directory_store(directory)), server_(io.provider->getTimer(), headers_, *this) {
    File socket = bind_tcp(TcpAddress::parse("127.0.0.1:0"));
    url_ = concat("http://127.0.0.1:", port_of(socket), "/", secret_);
    listener_ = wrap_listener(io, std::move(socket));
  }

  [[nodiscard]] const std::string& url() const { return url_; }
  kj::Promise<void> serve() { return server_.listenHttp(*listener_); }

 private:
  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr target, const kj::HttpHeaders& /*headers*/,
                            kj::AsyncInputStream& body, Response& response) override {
    if (target.size() <= secret_.size() ||
        CRYPTO_memcmp(target.begin() + 1, secret_.data(), secret_.size()) != 0) {
      return send(response, 403, error("AccessDenied", ""));
    }
    return body.readAllBytes(storage::kMaxObjectBytes)
        .then([=, this, &response](kj::Array<kj::byte> content) {
          try {
            const auto answer = carry_out(method, kj::Url::parse(target, kj::Url::HTTP_REQUEST),
                                          {content.begin(), content.size()});
            return answer ? send(response, 200, *answer) : send(response, 404, error("NoSuchKey", ""));
          } catch (...) {
            const Failure failure = current_failure();
            return send(response, failure.code == ErrorCode::NO_CAPACITY ? 507 : 500,
                        error("InternalError", failure.message));
          }
        });
  }

  std::optional<std::string> carry_out(kj::HttpMethod method, const kj::Url& url, Bytes content) {
    std::map<std::string, std::string> query;
    for (const auto& parameter : url.query) {
      query[parameter.name.cStr()] = parameter.value.cStr();
    }
    const std::string name = kj::strArray(url.path.slice(1, url.path.size()), "/").cStr();
    if (const std::string path = name + query["prefix"];
        path.starts_with('/') || path.find("..") != std::string::npos) {
      fail(ErrorCode::INVALID_ARGUMENT, "that is outside the bucket");
    }
    if (name.empty()) {
      return list(query["prefix"], query["continuation-token"]);
    }
    if (method == kj::HttpMethod::GET) {
      return store_->get(name);
    }
    method == kj::HttpMethod::PUT ? store_->put(name, content) : store_->remove(name);
    return "";
  }

  std::string list(const std::string& prefix, const std::string& after) {
    std::set<std::string> names;
    store_->list(prefix, [&](const std::string& name) { names.insert(name); });
    pugi::xml_document document;
    pugi::xml_node result = document.append_child("ListBucketResult");
    auto name = names.upper_bound(after);
    for (size_t count = 0; name != names.end() && count < kNamesPerPage; ++name, ++count) {
      result.append_child("Contents").append_child("Key").text() = name->c_str();
    }
    if (name != names.end()) {
      result.append_child("IsTruncated").text() = true;
      result.append_child("NextContinuationToken").text() = std::prev(name)->c_str();
    }
    return text_of(document);
  }

  static std::string error(const char* code, const std::string& message) {
    pugi::xml_document document;
    pugi::xml_node root = document.append_child("Error");
    root.append_child("Code").text() = code;
    root.append_child("Message").text() = message.c_str();
    return text_of(document);
  }

  kj::Promise<void> send(Response& response, unsigned status, std::string text) {
    auto body = kj::heap(std::move(text));
    auto stream = response.send(status, "Done", kj::HttpHeaders(headers_), body->size());
    auto written = stream->write(body->data(), body->size());
    return written.attach(kj::mv(stream), kj::mv(body));
  }

  std::shared_ptr<storage::ObjectStore> store_;
  std::string secret_ = random_hex(16);
  std::string url_;
  kj::HttpHeaderTable headers_;
  kj::Own<kj::ConnectionReceiver> listener_;
  kj::HttpServer server_;
};

}  // namespace

storage::BucketSettings pack_bucket(kj::AsyncIoContext& io, const NodeSettings& node, const fs::path& tree,
                                    spdlog::logger& log, kj::Promise<void>& relay) {
  storage::BucketSettings bucket = node.bucket;
  if (bucket.recovery != storage::Recovery::kNone) {
    fs::create_symlink(fs::absolute(node.home / kRecoveringFile), tree / kRecoveringFile);
  }
  if (bucket.url.empty()) {
    replace_file(tree / "environment", "");
    return {};
  }
  if (bucket.recovery == storage::Recovery::kNone && storage::Key::create(bucket.key_file)) {
    log.warn("{}", storage::Key::advice_on(bucket.key_file));
  }
  std::ignore = storage::Key::read(bucket.key_file);
  fs::create_symlink(std::exchange(bucket.key_file, "/bucket.key"), tree / "bucket.key");
  fs::create_symlink(bucket.ca_file.empty() ? trusted_certificates({}) : fs::absolute(bucket.ca_file),
                     tree / "bucket.pem");

  if (const fs::path directory = storage::directory_in_url(bucket.url); !directory.empty()) {
    auto server = kj::heap<DirectoryRelay>(io, directory);
    bucket.relay_url = server->url();
    bucket.access_key = bucket.secret_key = "unused";
    auto serving = server->serve();
    relay = serving.attach(kj::mv(server)).eagerlyEvaluate(nullptr);
  }
  replace_file(tree / "environment",
               concat("AWS_ACCESS_KEY_ID=", bucket.access_key, "\nAWS_SECRET_ACCESS_KEY=", bucket.secret_key,
                      "\nAWS_SESSION_TOKEN=", bucket.session_token, "\nAWS_REGION=", bucket.region,
                      "\nAWS_CA_BUNDLE=/bucket.pem\n", kRelayVariable, "=", bucket.relay_url, "\n"));
  return bucket;
}

}  // namespace ramet
