#include "ramet/node/node_log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <nlohmann/json.hpp>

#include "ramet/actors/host/disk_space.h"
#include "ramet/node/background_sink.h"
#include "ramet/node/home.h"

namespace ramet {
namespace {

constexpr size_t kLogFileBytes = 16 * kMiB;
constexpr size_t kOldLogFiles = 3;
constexpr size_t kAuditFileBytes = 64 * kMiB;
constexpr size_t kOldAuditFiles = 15;

// On a small filesystem, the files are smaller, so that a log takes no more than a quarter of the disk's
// floor.
spdlog::sink_ptr rotating_files(const fs::path& path, size_t file_bytes, size_t old_files) {
  const size_t share = DiskSpace::default_floor(path.parent_path()) / 4 / (old_files + 1);
  return std::make_shared<BackgroundSink>(
      std::make_shared<spdlog::sinks::rotating_file_sink_mt>(path, std::min(file_bytes, share), old_files));
}

class MessageAsJson final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    const std::string text = nlohmann::json(std::string(entry.payload.begin(), entry.payload.end()))
                                 .dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    line.append(text.data(), text.data() + text.size());
  }

  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<MessageAsJson>();
  }
};

}  // namespace

Log make_log(const Config& config, LogPlace place) {
  spdlog::sink_ptr sink = std::make_shared<spdlog::sinks::stderr_sink_mt>();
  if (place == LogPlace::kFile) {
    sink = rotating_files(log_path(config.node.home), kLogFileBytes, kOldLogFiles);
  }
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<MessageAsJson>('*');
  if (place == LogPlace::kEmulatedHost) {
    formatter->set_pattern("%l: %v");
  } else if (config.log_format == LogFormat::kJson) {
    formatter->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l","message":%*})");
  } else {
    formatter->set_pattern("%Y-%m-%dT%T.%eZ %l: %v");
  }
  auto log = std::make_shared<spdlog::logger>("ramet", sink);
  log->set_formatter(std::move(formatter));
  log->set_level(config.log_level);
  log->flush_on(config.log_level);
  return log;
}

Log make_audit_log(const fs::path& home) {
  return std::make_shared<spdlog::logger>(
      "audit", rotating_files(home / "audit.log", kAuditFileBytes, kOldAuditFiles));
}

}  // namespace ramet
