#include "ramet/tests/rig/test_bucket.h"

#include <csignal>

namespace ramet::testing {
namespace {

// Garage takes only keys of this form.
constexpr const char* kAccessKey = "GK0123456789abcdef01234567";
constexpr const char* kSecretKey = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

}  // namespace

TestBucket::TestBucket(const std::string& host) {
  ::setenv("AWS_ACCESS_KEY_ID", kAccessKey, 1);
  ::setenv("AWS_SECRET_ACCESS_KEY", kSecretKey, 1);
  ::setenv("AWS_REGION", "us-east-1", 1);
  ::setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
  ::setenv("no_proxy", "*", 1);
  for (const char* name : {"AWS_SESSION_TOKEN", "AWS_CA_BUNDLE", "AWS_PROFILE", "AWS_ENDPOINT_URL"}) {
    ::unsetenv(name);
  }
  Words argv = {RAMET_SOURCE_DIR "/tests/rig/s3/run", host, directory_.path()};
  if (checks_signatures()) {
    argv.push_back(environment("RAMET_TEST_S3"));
  }
  server_.emplace(argv);
  eventually("the S3 server was up",
             [&] { return server_->output_so_far().ends_with('\n') || !is_alive(server_->pid()); });
  const std::string line = server_->output_so_far();
  if (line.empty()) {
    fail(ErrorCode::INTERNAL, "the S3 server did not start; has `tests/rig/s3/run install` run? ",
         server_->wait().err);
  }
  std::string_view ports = line;
  url_ = concat("http://", host, ":", take_field(ports, ' '), "/ramet/test");
  direct_url_ = concat("http://127.0.0.1:", take_field(ports, '\n'), "/ramet/test");
  objects_ = storage::open_store(settings_for(direct_url_), {3, std::chrono::minutes(1)});
}

std::string TestBucket::config_for(const std::string& url) const {
  return concat("\n[bucket]\nurl = '", url, "'\nkey_file = ", key_file(), "\n");
}

storage::BucketSettings TestBucket::settings_for(const std::string& url) {
  storage::BucketSettings settings;
  settings.url = url;
  settings.access_key = kAccessKey;
  settings.secret_key = kSecretKey;
  return settings;
}

void TestBucket::set_faults(const nlohmann::json& faults) const {
  replace_file(directory_ / "faults", faults.empty() ? "{}" : faults.dump());
}

Words TestBucket::requests() const {
  return fs::exists(directory_ / "requests") ? lines_of(read_file(directory_ / "requests")) : Words();
}

Words TestBucket::names(const std::string& prefix) const {
  Words found;
  objects_->list(prefix, [&](const std::string& name) { found.push_back(name); });
  return found;
}

void lose(const TestNode& node) {
  eventually("the node and its VMs had ended", [&] {
    const std::vector<pid_t> left = processes_with("RAMET_HOME=" + node.home().string());
    std::ranges::for_each(left, [](pid_t pid) { ::kill(pid, SIGKILL); });
    return left.empty();
  });
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(node.home()), {})) {
    fs::remove_all(path);
  }
}

nlohmann::json bucket_status(const TestNode& node, const std::string& id) {
  for (const auto& each : nlohmann::json::parse(node.ramet({"nodes", "--json"}))) {
    if (id.empty() || each["id"] == id) {
      return each.value("bucket", nlohmann::json());
    }
  }
  return nullptr;
}

}  // namespace ramet::testing
