#include "ramet/cli/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <map>

#include "ramet/actors/traits.h"
#include "ramet/cli/units.h"
#include "ramet/cluster/preview_address.h"
#include "ramet/schema/egress.h"
#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr uint64_t kMaxFileBytes = kMiB;

// One value in the file. Each way to read it throws if it isn't of that kind.
class Value {
 public:
  Value(const toml::node& node, fs::path directory) : node_(node), directory_(std::move(directory)) {}

  [[nodiscard]] std::string text() const {
    const auto* value = node_.as_string();
    if (value == nullptr || value->get().find('\0') != std::string::npos) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be text in quotes");
    }
    return value->get();
  }

  // One text stands for a list of one.
  [[nodiscard]] std::vector<std::string> texts() const {
    if (!node_.is_array()) {
      return {text()};
    }
    std::vector<std::string> items;
    for (const toml::node& item : *node_.as_array()) {
      items.push_back(Value(item, directory_).text());
    }
    return items;
  }

  [[nodiscard]] std::vector<std::string> ranges() const {
    std::vector<std::string> items = texts();
    std::ranges::for_each(items, IpRange::parse);
    return items;
  }

  [[nodiscard]] bool flag() const {
    if (!node_.is_boolean()) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be true or false");
    }
    return node_.value_or(false);
  }

  [[nodiscard]] std::optional<TcpAddress> address() const {
    return text().empty() ? std::nullopt : std::optional(TcpAddress::parse(text()));
  }

  // Relative to the file.
  [[nodiscard]] fs::path path() const { return text().empty() ? fs::path() : directory_ / text(); }

  [[nodiscard]] fs::path existing_path() const {
    if (!path().empty() && !fs::exists(path())) {
      fail(ErrorCode::INVALID_ARGUMENT, "there is no file ", path());
    }
    return path();
  }

  [[nodiscard]] uint64_t size(uint64_t least = 0) const {
    const uint64_t bytes = parse_size(quantity());
    if (bytes < least) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be at least ", format_bytes(least));
    }
    return bytes;
  }

  [[nodiscard]] std::chrono::milliseconds deadline() const {
    const auto value = parse_duration(text());
    if (value.count() == 0 || value > std::chrono::days(7)) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be from 1ms to 7d");
    }
    return value;
  }

  [[nodiscard]] std::chrono::milliseconds idle_timeout() const {
    const auto value = parse_duration(quantity());
    require_valid_policy(
        *Message<api::VmPolicy>::build([&](auto root) { root.setIdleTimeoutMillis(value.count()); }));
    return value;
  }

  template <typename Number>
  [[nodiscard]] Number number(Number least, Number most) const {
    const auto value = node_.is_number() ? node_.value<Number>() : std::nullopt;
    if (!value || !(*value >= least && *value <= most)) {
      fail(ErrorCode::INVALID_ARGUMENT, "it must be a ", std::is_integral_v<Number> ? "whole " : "",
           "number from ", least, " to ", most);
    }
    return *value;
  }

  template <typename Choice>
  [[nodiscard]] Choice one_of(const std::map<std::string, Choice>& choices) const {
    if (const auto found = choices.find(text()); found != choices.end()) {
      return found->second;
    }
    std::string names;
    for (const auto& choice : choices) {
      names += concat(names.empty() ? "" : ", ", '"', choice.first, '"');
    }
    fail(ErrorCode::INVALID_ARGUMENT, "it must be one of ", names, ", not \"", printable(text()), '"');
  }

 private:
  [[nodiscard]] std::string quantity() const {
    return node_.is_integer() ? std::to_string(node_.value_or(int64_t{0})) : text();
  }

  const toml::node& node_;
  fs::path directory_;
};

using Setters = std::map<std::string, std::function<void(const Value&)>>;

Setters setters_for(Config& config) {
  using spdlog::level::level_enum;
  NodeSettings& node = config.node;
  return {
      {"host.mode",
       [&](const Value& value) {
         config.mode = value.one_of<HostMode>(
             {{"auto", HostMode::kAuto}, {"kvm", HostMode::kKvm}, {"emulated", HostMode::kEmulated}});
       }},
      {"host.kvm_device", [&](const Value& value) { node.kvm_device = value.path(); }},
      {"host.vmm", [&](const Value& value) { node.vmm_program = value.existing_path(); }},
      {"emulated_host.memory", [&](const Value& value) { config.emulated_memory_bytes = value.size(kGiB); }},
      {"emulated_host.store",
       [&](const Value& value) { config.emulated_store_bytes = value.size(2 * kGiB); }},
      {"guest.image",
       [&](const Value& value) {
         config.image =
             value.text().find('/') == std::string::npos ? value.text() : value.existing_path().string();
       }},
      {"guest.mirror", [&](const Value& value) { config.mirror = value.text(); }},
      {"guest.kernel", [&](const Value& value) { node.guest.kernel = value.existing_path(); }},
      {"guest.initramfs", [&](const Value& value) { node.guest.initramfs = value.existing_path(); }},
      {"guest.root_disk", [&](const Value& value) { node.guest.root_disk = value.existing_path(); }},
      {"guest.kernel_arguments", [&](const Value& value) { node.guest.command_line = value.text(); }},
      {"guest.ready_text", [&](const Value& value) { node.guest.ready_text = value.text(); }},
      {"defaults.cpus",
       [&](const Value& value) { node.default_cpus = value.number<int64_t>(1, api::MAX_CPUS); }},
      {"defaults.memory",
       [&](const Value& value) { require_valid_memory(node.default_memory_bytes = value.size()); }},
      {"defaults.disk",
       [&](const Value& value) { require_valid_disk(node.default_disk_bytes = value.size()); }},
      {"defaults.idle_timeout",
       [&](const Value& value) { node.default_idle_timeout = value.idle_timeout(); }},
      {"idle.cpu", [&](const Value& value) { node.idle.cpu_share = value.number(0.001, 32.0); }},
      {"idle.disk", [&](const Value& value) { node.idle.disk_bytes_per_second = value.size(); }},
      {"storage.quota", [&](const Value& value) { node.quota_bytes = value.size(); }},
      {"admission.overcommit",
       [&](const Value& value) { node.admission.overcommit = value.number(0.001, 1000.0); }},
      {"admission.memory_floor",
       [&](const Value& value) { node.admission.memory_floor_bytes = value.size(); }},
      {"deadlines.boot", [&](const Value& value) { node.deadlines.boot = value.deadline(); }},
      {"deadlines.answer", [&](const Value& value) { node.deadlines.answer = value.deadline(); }},
      {"deadlines.store", [&](const Value& value) { node.deadlines.store = value.deadline(); }},
      {"defaults.egress",
       [&](const Value& value) { node.default_egress = to_words(*parse_egress(value.texts())); }},
      {"idle.network", [&](const Value& value) { node.idle.network_bytes_per_second = value.size(); }},
      {"network.allow", [&](const Value& value) { node.network.allowed = value.ranges(); }},
      {"network.deny", [&](const Value& value) { node.network.denied = value.ranges(); }},
      {"network.max_connections",
       [&](const Value& value) { node.network.max_connections = value.number<int64_t>(1, 16384); }},
      {"jail.enabled", [&](const Value& value) { node.jail.enabled = value.flag(); }},
      {"jail.user", [&](const Value& value) { node.jail.user = value.text(); }},
      {"jail.cgroup",
       [&](const Value& value) {
         node.jail.cgroup = value.text() == "auto" ? value.text() : value.existing_path().string();
       }},
      {"jail.cpus_per_vcpu", [&](const Value& value) { node.jail.cpus_per_vcpu = value.number(0.01, 8.0); }},
      {"gateway.listen", [&](const Value& value) { config.gateway.address = value.address(); }},
      {"gateway.url",
       [&](const Value& value) {
         node.preview_url = value.text().empty() ? "" : PreviewSite::parse(value.text()).url();
       }},
      {"gateway.certificate",
       [&](const Value& value) { config.gateway.certificate = value.existing_path(); }},
      {"gateway.private_key",
       [&](const Value& value) { config.gateway.private_key = value.existing_path(); }},
      {"api.listen", [&](const Value& value) { config.tcp.address = value.address(); }},
      {"api.certificate", [&](const Value& value) { config.tcp.certificate = value.existing_path(); }},
      {"api.private_key", [&](const Value& value) { config.tcp.private_key = value.existing_path(); }},
      {"log.level",
       [&](const Value& value) {
         config.log_level = value.one_of<level_enum>({{"debug", level_enum::debug},
                                                      {"info", level_enum::info},
                                                      {"warning", level_enum::warn},
                                                      {"error", level_enum::err}});
       }},
  };
}

template <typename... Parts>
[[noreturn]] void fail_at(const fs::path& file, const toml::source_region& where, const Parts&... parts) {
  fail(ErrorCode::INVALID_ARGUMENT, file.string(), ", line ", where.begin.line, ": ", parts...);
}

toml::table parse_file(const fs::path& file) {
  if (fs::is_regular_file(file) && fs::file_size(file) > kMaxFileBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, file.string(), " is larger than ", format_bytes(kMaxFileBytes));
  }
  if (!fs::is_regular_file(file)) {
    fail(ErrorCode::INVALID_ARGUMENT, "there is no configuration file ", file.string());
  }
  const std::string content = read_file(file);
  if (content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff")) {
    fail(ErrorCode::INVALID_ARGUMENT, file.string(), " is saved as UTF-16, and must be UTF-8");
  }
  try {
    return toml::parse(content);
  } catch (const toml::parse_error& error) {
    fail_at(file, error.source(), printable(error.description()));
  }
}

void apply(const fs::path& file, const toml::table& root, Config& config) {
  const Setters setters = setters_for(config);
  for (const auto& [section, content] : root) {
    const std::string prefix = concat(section.str(), ".");
    const auto first = setters.lower_bound(prefix);
    if (!content.is_table()) {
      fail_at(file, section.source(), "unknown key '", printable(section.str()), "' outside any section");
    }
    if (first == setters.end() || !first->first.starts_with(prefix)) {
      fail_at(file, section.source(), "unknown section [", printable(section.str()), "]");
    }
    for (const auto& [key, node] : *content.as_table()) {
      const auto setter = setters.find(concat(prefix, key.str()));
      if (setter == setters.end()) {
        fail_at(file, key.source(), "unknown key '", printable(key.str()), "' in [", section.str(), "]");
      }
      try {
        setter->second(Value(node, file.parent_path()));
      } catch (...) {
        fail_at(file, node.source(), "bad value for ", setter->first, ": ", current_failure().message);
      }
    }
  }
}

void require_consistent(const fs::path& file, const toml::table& root, const Config& config) {
  if (config.tcp.address && (config.tcp.certificate.empty() || config.tcp.private_key.empty())) {
    fail_at(file, root["api"]["listen"].node()->source(),
            "api.listen needs api.certificate and api.private_key");
  }
  if (config.gateway.certificate.empty() != config.gateway.private_key.empty()) {
    fail_at(file, root["gateway"].node()->source(),
            "gateway.certificate and gateway.private_key go together");
  }
  if (config.image.empty() && config.node.guest.kernel.empty()) {
    fail_at(file, root["guest"]["image"].node()->source(), "without a guest.image, guest.kernel must be set");
  }
}

}  // namespace

Config load_config(const fs::path& home, const fs::path& file) {
  Config config;
  config.node.home = home;
  const fs::path path = fs::absolute(file.empty() ? home / "ramet.toml" : file);
  if (!file.empty() || fs::exists(path)) {
    const toml::table root = parse_file(path);
    apply(path, root, config);
    require_consistent(path, root, config);
  }
  return config;
}

std::string to_toml(const NodeSettings& settings, spdlog::level::level_enum log_level) {
  const auto millis = [](std::chrono::milliseconds value) {
    return concat(std::min<std::chrono::milliseconds>(value, std::chrono::days(7)).count(), "ms");
  };
  const auto list = [](const std::vector<std::string>& texts) {
    toml::array array;
    array.insert(array.end(), texts.begin(), texts.end());
    return array;
  };
  const GuestSettings& guest = settings.guest;
  return concat(toml::table{
      {"host", toml::table{{"mode", "kvm"}}},
      {"guest", toml::table{{"image", ""},
                            {"kernel", guest.kernel.string()},
                            {"initramfs", guest.initramfs.string()},
                            {"root_disk", guest.root_disk.string()},
                            {"kernel_arguments", guest.command_line},
                            {"ready_text", guest.ready_text}}},
      {"defaults", toml::table{{"cpus", settings.default_cpus},
                               {"memory", concat(settings.default_memory_bytes)},
                               {"disk", concat(settings.default_disk_bytes)},
                               {"egress", list(settings.default_egress)},
                               {"idle_timeout", concat(settings.default_idle_timeout.count(), "ms")}}},
      {"idle", toml::table{{"cpu", settings.idle.cpu_share},
                           {"disk", concat(settings.idle.disk_bytes_per_second)},
                           {"network", concat(settings.idle.network_bytes_per_second)}}},
      {"network", toml::table{{"allow", list(settings.network.allowed)},
                              {"deny", list(settings.network.denied)},
                              {"max_connections", settings.network.max_connections}}},
      {"jail", toml::table{{"enabled", settings.jail.enabled},
                           {"user", settings.jail.user},
                           {"cgroup", settings.jail.cgroup},
                           {"cpus_per_vcpu", settings.jail.cpus_per_vcpu}}},
      {"gateway", toml::table{{"url", settings.preview_url}}},
      {"storage", toml::table{{"quota", concat(settings.quota_bytes)}}},
      {"admission", toml::table{{"overcommit", settings.admission.overcommit},
                                {"memory_floor", concat(settings.admission.memory_floor_bytes)}}},
      {"deadlines", toml::table{{"boot", millis(settings.deadlines.boot)},
                                {"answer", millis(settings.deadlines.answer)},
                                {"store", millis(settings.deadlines.store)}}},
      {"log", toml::table{{"level", spdlog::level::to_string_view(log_level).data()}}}});
}

}  // namespace ramet
