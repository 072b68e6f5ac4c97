#include "ramet/node/recovering.h"

#include "ramet/schema/size.h"
#include "ramet/storage/bucket/bucket_sync.h"
#include "ramet/storage/bucket/recovery.h"

namespace ramet {
namespace {

using storage::Recovery;

constexpr std::string_view kSkipsDamage = "abandon\n";

bool has_store(const fs::path& home) {
  return fs::exists(home / "catalog") || fs::exists(home / "emulated-host/store.ext4");
}

storage::Bucket open_bucket(const NodeSettings& settings) {
  return {storage::open_store(settings.bucket, {storage::kAttemptsOfRequest, settings.deadlines.answer}),
          storage::Key::read(settings.bucket.key_file)};
}

}  // namespace

Recovery recovery_in(const fs::path& directory) {
  if (!fs::exists(directory / kRecoveringFile)) {
    return Recovery::kNone;
  }
  return read_file(directory / kRecoveringFile) == kSkipsDamage ? Recovery::kSkippingDamage
                                                                : Recovery::kWhole;
}

void begin_recovery(const Config& config, Recovery recovery) {
  const NodeSettings& node = config.node;
  if (node.bucket.url.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "there is no bucket to recover from; set bucket.url and bucket.key_file");
  }
  if (has_store(node.home) && node.bucket.recovery == Recovery::kNone) {
    fail(ErrorCode::WRONG_STATE, node.home.native(),
         " has a node's store already; `ramet up` starts that, and ", "`ramet recover` needs an empty home");
  }
  storage::Bucket bucket = open_bucket(node);
  storage::require_marker(bucket);
  replace_file(node.home / kRecoveringFile, recovery == Recovery::kSkippingDamage ? kSkipsDamage : "");
}

void recover_store(const NodeSettings& settings, spdlog::logger& log) {
  if (settings.bucket.recovery == Recovery::kNone) {
    return;
  }
  if (settings.bucket.url.empty()) {
    fail(ErrorCode::WRONG_STATE, "this home is being recovered, and needs its [bucket] settings for that");
  }
  log.info("recovering from {}", settings.bucket.url);
  storage::Bucket bucket = open_bucket(settings);
  storage::recover(settings.home, settings.bucket.url, bucket, [&](const Failure& damage) {
    if (settings.bucket.recovery != Recovery::kSkippingDamage) {
      storage::refuse_damage(damage);
    }
    log.error("abandoned: {}", damage.message);
  });
  log.info("recovered, after fetching {}", format_bytes(bucket.fetched_bytes()));
}

void end_recovery(const fs::path& home) {
  fs::remove(home / kRecoveringFile);
}

void require_unused_bucket(const Config& config) {
  const NodeSettings& node = config.node;
  if (node.bucket.url.empty()) {
    return;
  }
  const auto store = storage::open_store(node.bucket, {1, node.deadlines.peer});
  if (node.is_clustered || node.bucket.recovery != Recovery::kNone || has_store(node.home)) {
    return;
  }
  try {
    if (!store->get(storage::kMarkerName)) {
      return;
    }
  } catch (const kj::Exception&) {
    return;
  }
  fail(ErrorCode::WRONG_STATE, node.bucket.url,
       " belongs to another node or cluster; give bucket.url another prefix, ",
       "or take that one's place with `ramet recover`");
}

}  // namespace ramet
