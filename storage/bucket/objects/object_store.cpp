#include "ramet/storage/bucket/objects/object_store.h"

#include <regex>

#include "ramet/schema/error.h"

namespace ramet::storage {
namespace {

constexpr std::string_view kFileScheme = "file://";
constexpr size_t kMaxUrlBytes = 512;

}  // namespace

std::string checked_bucket_url(std::string url) {
  // These letters need no escape, so every version of curl signs a path as the server does.
  static const std::regex form(
      R"(https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[A-Za-z0-9_][A-Za-z0-9._-]*)+|file:///.+)");
  while (url.ends_with('/')) {
    url.pop_back();
  }
  if (url.size() <= kMaxUrlBytes && url.find('@') != std::string::npos && !url.starts_with(kFileScheme)) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "the credentials belong in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  if (url.size() > kMaxUrlBytes || !std::regex_match(url, form)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(url),
         "' is not like https://HOST/BUCKET, https://HOST/BUCKET/PREFIX or file:///DIRECTORY; a prefix has "
         "letters, digits and any of \"._-/\"");
  }
  return url;
}

std::filesystem::path directory_in_url(const std::string& url) {
  return url.starts_with(kFileScheme) ? url.substr(kFileScheme.size()) : "";
}

std::shared_ptr<ObjectStore> open_store(const BucketSettings& settings, const Patience& patience) {
  if (!settings.relay_url.empty()) {
    BucketSettings relayed = settings;
    relayed.url = settings.relay_url;
    return open_s3_store(relayed, patience);
  }
  const std::filesystem::path directory = directory_in_url(settings.url);
  return directory.empty() ? open_s3_store(settings, patience) : open_directory_store(directory);
}

}  // namespace ramet::storage
