// Where a node's bucket is, and how it is reached. config/ramet.toml describes the keys.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace ramet::storage {

enum class Recovery { kNone, kWhole, kSkippingDamage };

struct BucketSettings {
  std::string url;  // Empty: there is none.
  std::filesystem::path key_file;
  std::chrono::milliseconds checkpoint_interval = std::chrono::minutes(5);

  // No keys: the rest comes from the environment and the home.
  std::string access_key;
  std::string secret_key;
  std::string session_token;
  std::string region = "us-east-1";
  std::filesystem::path ca_file;  // Empty: the system's.
  Recovery recovery = Recovery::kNone;

  // These two are for the emulated host: the address of the real host's loopback, and an S3 server there that
  // stands for a file:// URL.
  std::string outer_loopback;
  std::string relay_url;
};

}  // namespace ramet::storage
