// An S3 server on this host, behind a proxy that injects faults. It is moto, or else the `garage`, `minio` or
// `weed` whose path RAMET_TEST_S3 has.
#pragma once

#include "ramet/storage/bucket/objects/object_store.h"
#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class TestBucket {
 public:
  // It puts its credentials into this process's environment, from which nodes get them.
  explicit TestBucket(const std::string& host = "127.0.0.1");

  [[nodiscard]] static bool checks_signatures() { return !environment("RAMET_TEST_S3").empty(); }

  [[nodiscard]] const std::string& url() const { return url_; }
  [[nodiscard]] const std::string& direct_url() const { return direct_url_; }  // Around the proxy.
  [[nodiscard]] fs::path key_file() const { return directory_ / "bucket.key"; }

  // The `[bucket]` section, to which more keys may be added.
  [[nodiscard]] std::string config() const { return config_for(url_); }
  [[nodiscard]] std::string config_for(const std::string& url) const;
  [[nodiscard]] static storage::BucketSettings settings_for(const std::string& url);

  // As tests/rig/s3/server.py says. An empty object ends them.
  void set_faults(const nlohmann::json& faults) const;

  // Each as "SECONDS METHOD PATH".
  [[nodiscard]] Words requests() const;

  // These meet no faults.
  [[nodiscard]] storage::ObjectStore& objects() const { return *objects_; }
  [[nodiscard]] Words names(const std::string& prefix = "") const;

 private:
  TemporaryDirectory directory_;
  std::optional<Background> server_;
  std::string url_;
  std::string direct_url_;
  std::shared_ptr<storage::ObjectStore> objects_;
};

// Kills the node and its VMs, and empties its home, as when its machine is lost.
void lose(const TestNode& node);

// What `ramet nodes` says of the bucket of the only node, or of this one.
nlohmann::json bucket_status(const TestNode& node, const std::string& id = "");

}  // namespace ramet::testing
