#include "ramet/cli/node_log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <nlohmann/json.hpp>

#include "ramet/cli/home.h"

namespace ramet::cli {
namespace {

constexpr size_t kLogFileBytes = 16 * kMiB;
constexpr size_t kOldLogFiles = 3;
constexpr size_t kAuditFileBytes = 64 * kMiB;
constexpr size_t kOldAuditFiles = 15;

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
    sink = std::make_shared<spdlog::sinks::rotating_file_sink_mt>(log_path(config.node.home), kLogFileBytes,
                                                                  kOldLogFiles);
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
  return std::make_shared<spdlog::logger>("audit", std::make_shared<spdlog::sinks::rotating_file_sink_mt>(
                                                       home / "audit.log", kAuditFileBytes, kOldAuditFiles));
}

}  // namespace ramet::cli
