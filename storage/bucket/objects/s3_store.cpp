// An object store behind S3's REST API, with the bucket's name in the path. libcurl signs the requests.
#include <curl/curl.h>
#include <kj/encoding.h>
#include <openssl/sha.h>

#include <condition_variable>
#include <mutex>
#include <pugixml.hpp>
#include <random>
#include <set>

#include "ramet/schema/error.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet::storage {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kFirstPause = 100ms;
constexpr std::chrono::milliseconds kLongestPause = 20s;
constexpr long kBufferBytes = 512L * 1024;

struct Request {
  const char* method;
  std::string target;  // What follows the bucket's URL.
  std::string subject;
  Bytes body{};
};

struct Response {
  long status = 0;  // 0 if there was no whole answer.
  std::string body;
  std::string code;
  std::string message;
  std::chrono::seconds retry_after{};

  [[nodiscard]] bool is_good() const { return status / 100 == 2; }

  [[nodiscard]] bool may_pass() const {
    static const std::set<long> statuses = {0, 408, 429, 500, 502, 503, 504};
    static const std::set<std::string> codes = {"RequestTimeout", "OperationAborted", "SlowDown",
                                                "IncompleteBody", "XAmzContentSHA256Mismatch"};
    return statuses.contains(status) || codes.contains(code);
  }

  [[nodiscard]] std::string_view advice() const {
    if (code == "SignatureDoesNotMatch" || code == "InvalidAccessKeyId") {
      return " (start the node with the right AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and region)";
    }
    return code == "NoSuchBucket" ? " (create the bucket on that server first)" : "";
  }

  // Each server has its own way to say so.
  [[nodiscard]] bool is_full() const {
    return status == 507 || code.find("Quota") != std::string::npos ||
           message.find("quota") != std::string::npos;
  }
};

std::string sha256_in_hex(Bytes bytes) {
  std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(bytes.data(), bytes.size(), digest.data());
  return kj::encodeHex(data_of(digest)).cStr();
}

std::string escaped(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> result(
      ::curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), ::curl_free);
  return result.get();
}

// curl would resolve those dots, and so reach another object, and newer versions refuse to sign a path as it
// is.
bool has_dots_as_folder(std::string_view key) {
  const std::string folders = concat("/", key, "/");
  return folders.find("/./") != std::string::npos || folders.find("/../") != std::string::npos;
}

class Lines {
 public:
  void add(const std::string& line) { list_.reset(::curl_slist_append(list_.release(), line.c_str())); }
  [[nodiscard]] curl_slist* get() const { return list_.get(); }

 private:
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> list_{nullptr, ::curl_slist_free_all};
};

size_t collect(char* data, size_t /*one*/, size_t size, void* body) {
  auto& text = *static_cast<std::string*>(body);
  return text.size() + size > kMaxObjectBytes ? 0 : (text.append(data, size), size);
}

int is_stopped(void* stop, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
               curl_off_t /*sent*/) {
  return static_cast<const std::stop_token*>(stop)->stop_requested() ? 1 : 0;
}

class S3Store final : public ObjectStore {
 public:
  S3Store(BucketSettings settings, Patience patience)
      : settings_(std::move(settings)), patience_(std::move(patience)) {
    static const CURLcode started = ::curl_global_init(CURL_GLOBAL_DEFAULT);
    if (started != CURLE_OK) {
      fail(ErrorCode::INTERNAL, "cannot use libcurl: ", ::curl_easy_strerror(started));
    }
    if (settings_.access_key.empty() || settings_.secret_key.empty()) {
      fail(ErrorCode::INVALID_ARGUMENT,
           "bucket.url needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the node's environment");
    }
    const std::string& url = settings_.url;
    const size_t end_of_bucket = url.find('/', url.find('/', url.find("//") + 2) + 1);
    bucket_url_ = url.substr(0, end_of_bucket);
    prefix_ = end_of_bucket == std::string::npos ? "" : url.substr(end_of_bucket + 1) + "/";
  }

  void put(const std::string& name, Bytes content) override {
    std::ignore = call({"PUT", path_of(name), "store the object " + name, content});
  }

  std::optional<std::string> get(const std::string& name) override {
    return call({"GET", path_of(name), "read the object " + name}, "NoSuchKey");
  }

  void remove(const std::string& name) override {
    std::ignore = call({"DELETE", path_of(name), "remove " + printable(name)}, "NoSuchKey");
  }

  void list(const std::string& prefix, const Visitor& visit) override {
    // The parameters stand in order, since curl before 8.3 signs them as they are.
    const std::string query = "list-type=2&prefix=" + escaped(prefix_ + prefix);
    for (std::string token;;) {
      const std::string start = token.empty() ? "?" : "?continuation-token=" + escaped(token) + "&";
      const std::string page = call({"GET", start + query, "list " + prefix}).value();
      pugi::xml_document document;
      const bool is_xml = document.load_buffer(page.data(), page.size());
      const pugi::xml_node result = document.child("ListBucketResult");
      const bool has_more = result.child("IsTruncated").text().as_bool();
      const std::string next = result.child_value("NextContinuationToken");
      if (!is_xml || result.empty() || (has_more && (next.empty() || next == token))) {
        fail(ErrorCode::REMOTE_FAILED, settings_.url, " doesn't answer with S3's list of objects");
      }
      for (const pugi::xml_node object : result.children("Contents")) {
        // A key that can't be addressed is none of Ramet's, and would fail every round that removes its
        // folder.
        const std::string_view key = object.child_value("Key");
        if (key.starts_with(prefix_ + prefix) && !has_dots_as_folder(key)) {
          visit(std::string(key.substr(prefix_.size())));
        }
      }
      if (!has_more) {
        return;
      }
      token = next;
    }
  }

 private:
  using Handle = std::unique_ptr<CURL, void (*)(CURL*)>;

  // A name that comes from a list may have any letters.
  [[nodiscard]] std::string path_of(std::string_view name) const {
    std::string path = "/" + prefix_ + escaped(std::string(take_field(name, '/')));
    while (!name.empty()) {
      path += "/" + escaped(std::string(take_field(name, '/')));
    }
    if (has_dots_as_folder(path)) {
      fail(ErrorCode::INVALID_ARGUMENT, "the key ", printable(path.substr(1)), " in ", settings_.url,
           " has '.' or '..' as a folder, which Ramet can't address");
    }
    return path;
  }

  // Gives nothing for the error that is expected.
  std::optional<std::string> call(const Request& request, std::string_view expected = "-") {
    Response response = attempt(request);
    for (unsigned failures = 1; response.may_pass() && !response.is_full() && failures < patience_.attempts &&
                                pause(failures, response.retry_after);
         ++failures) {
      response = attempt(request);
    }
    if (response.is_good()) {
      return std::move(response.body);
    }
    if (response.code == expected) {
      return std::nullopt;
    }
    fail(response.is_full()    ? ErrorCode::NO_CAPACITY
         : response.may_pass() ? ErrorCode::UNAVAILABLE
                               : ErrorCode::REMOTE_FAILED,
         "cannot ", request.subject, " in ", settings_.url, ": ",
         response.status == 0 ? "" : concat("HTTP ", response.status, " ", printable(response.code), " "),
         printable(response.message), response.advice());
  }

  // It doubles each time, and is random, so that nodes which were throttled together don't return together.
  // False if the node is stopping.
  [[nodiscard]] bool pause(unsigned failures, std::chrono::milliseconds least) const {
    thread_local std::minstd_rand random(std::random_device{}());
    const auto longest = kFirstPause * (1 << std::min(failures, 16U));
    const auto drawn = longest / 2 + longest * static_cast<int>(random() % 50) / 100;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(
        lock, patience_.stop, std::min(std::max(drawn, least), kLongestPause), [] { return false; });
    return !patience_.stop.stop_requested();
  }

  Response attempt(const Request& request) {
    Handle handle = take_handle();
    const auto set = [&](CURLoption option, auto value) { ::curl_easy_setopt(handle.get(), option, value); };
    Response response;
    std::array<char, CURL_ERROR_SIZE> error{};

    Lines headers;
    headers.add("x-amz-content-sha256: " + sha256_in_hex(request.body));
    if (!settings_.session_token.empty()) {
      headers.add("x-amz-security-token: " + settings_.session_token);
    }
    if (std::string_view(request.method) == "PUT") {
      headers.add("Content-Type: application/octet-stream");
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : view(request.body).data());
      // Up to this size curl sends a body at once, and above it asks for leave, which costs a round trip.
      set(CURLOPT_EXPECT_100_TIMEOUT_MS, 0L);
    }
    Lines detours;
    for (const char* loopback : {"127.0.0.1", "localhost"}) {
      if (!settings_.outer_loopback.empty()) {
        detours.add(concat(loopback, "::", settings_.outer_loopback, ":"));
      }
    }
    set(CURLOPT_URL, (bucket_url_ + request.target).c_str());
    set(CURLOPT_CUSTOMREQUEST, request.method);
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_CONNECT_TO, detours.get());
    set(CURLOPT_WRITEFUNCTION, collect);
    set(CURLOPT_WRITEDATA, &response.body);
    set(CURLOPT_ERRORBUFFER, error.data());
    configure(set);

    if (const CURLcode result = ::curl_easy_perform(handle.get()); result != CURLE_OK) {
      response.message = error.front() != '\0' ? error.data() : ::curl_easy_strerror(result);
      return response;
    }
    curl_off_t seconds = 0;
    ::curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &response.status);
    ::curl_easy_getinfo(handle.get(), CURLINFO_RETRY_AFTER, &seconds);
    response.retry_after = std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 3600));
    if (pugi::xml_document document;
        !response.is_good() && document.load_buffer(response.body.data(), response.body.size())) {
      response.code = document.child("Error").child_value("Code");
      response.message = document.child("Error").child_value("Message");
    }
    put_back(std::move(handle));
    return response;
  }

  void configure(const auto& set) const {
    const long seconds = std::chrono::ceil<std::chrono::seconds>(patience_.silence).count();
    set(CURLOPT_AWS_SIGV4, concat("aws:amz:", settings_.region, ":s3").c_str());
    set(CURLOPT_USERNAME, settings_.access_key.c_str());
    set(CURLOPT_PASSWORD, settings_.secret_key.c_str());
    if (!settings_.ca_file.empty()) {
      set(CURLOPT_CAINFO, settings_.ca_file.c_str());
    }
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, seconds);
    set(CURLOPT_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, is_stopped);
    set(CURLOPT_XFERINFODATA, &patience_.stop);
  }

  // An idle one keeps its connection.
  Handle take_handle() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      return {::curl_easy_init(), ::curl_easy_cleanup};
    }
    Handle handle = std::move(idle_.back());
    idle_.pop_back();
    return handle;
  }

  void put_back(Handle handle) {
    constexpr size_t kMaxIdle = 16;
    ::curl_easy_reset(handle.get());
    const std::lock_guard lock(mutex_);
    if (idle_.size() < kMaxIdle) {
      idle_.push_back(std::move(handle));
    }
  }

  const BucketSettings settings_;
  const Patience patience_;
  std::string bucket_url_;
  std::string prefix_;  // Empty, or with a final slash.
  std::mutex mutex_;
  std::vector<Handle> idle_;
};

}  // namespace

std::shared_ptr<ObjectStore> open_s3_store(const BucketSettings& settings, const Patience& patience) {
  return std::make_shared<S3Store>(settings, patience);
}

}  // namespace ramet::storage
