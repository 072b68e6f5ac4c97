#include "ramet/node/config/config.h"

#include <algorithm>
#include <regex>
#include <set>

#include "ramet/api/client/client.h"
#include "ramet/node/config/toml_value.h"
#include "ramet/node/recovering.h"
#include "ramet/schema/network/egress.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet {
namespace {

using Value = const TomlValue&;

const std::map<std::string, std::optional<saved::CpuKind>>& cpu_kinds() {
  using saved::CpuKind;
  static const std::map<std::string, std::optional<CpuKind>> kinds = {
      {"auto", std::nullopt},     {"host", CpuKind::HOST},    {"baseline", CpuKind::MOVABLE},
      {"x86-64-v2", CpuKind::V2}, {"x86-64-v3", CpuKind::V3}, {"x86-64-v4", CpuKind::V4}};
  return kinds;
}

std::vector<std::string> ranges_of(Value value) {
  std::vector<std::string> ranges = value.texts();
  std::ranges::for_each(ranges, IpRange::parse);
  return ranges;
}

std::optional<TcpAddress> address_of(Value value) {
  return value.text().empty() ? std::nullopt : std::optional(TcpAddress::parse(value.text()));
}

// A recipe's name, or a path whose last part names the image.
std::string image_of(Value value) {
  if (value.text().find('/') == std::string::npos) {
    return value.text();
  }
  const fs::path path = value.existing_path();
  return path.has_filename() ? path : path.parent_path();
}

std::vector<std::string> other_images_of(Value list) {
  std::vector<std::string> images;
  std::set<fs::path> names;
  list.for_each_item([&](Value value) {
    const fs::path name = fs::path(images.emplace_back(image_of(value))).filename();
    if (name.empty()) {
      fail(ErrorCode::INVALID_ARGUMENT, "an image needs a name");
    }
    if (!names.insert(name).second) {
      fail(ErrorCode::INVALID_ARGUMENT, "two images are named '", printable(name.native()), "'");
    }
  });
  return images;
}

// The VM that unpacks an image needs a disk of several times this.
uint64_t image_size_of(Value value) {
  constexpr uint64_t kMostBytes = 128 * kGiB;
  if (value.size(kMiB) > kMostBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "it may be up to ", format_bytes(kMostBytes));
  }
  return value.size();
}

void read_host(Value section, Config& config) {
  const std::map<std::string, HostMode> modes = {
      {"auto", HostMode::kAuto}, {"kvm", HostMode::kKvm}, {"emulated", HostMode::kEmulated}};
  section.read_table({
      {"mode", [&](Value value) { config.mode = value.one_of(modes); }},
      {"kvm_device", [&](Value value) { config.node.kvm_device = value.path(); }},
      {"vmm", [&](Value value) { config.node.vmm_program = value.existing_path(); }},
  });
}

void read_emulated_host(Value section, Config& config) {
  section.read_table({
      {"memory", [&](Value value) { config.emulated_memory_bytes = value.size(kGiB); }},
      {"store", [&](Value value) { config.emulated_store_bytes = value.size(2 * kGiB); }},
  });
}

void read_guest(Value section, Config& config) {
  GuestSettings& guest = config.node.guest;
  section.read_table({
      {"image", [&](Value value) { config.image = image_of(value); }},
      {"name", [&](Value value) { config.node.image_name = value.text(); }},
      {"other_images", [&](Value value) { config.other_images = other_images_of(value); }},
      {"max_image_size", [&](Value value) { config.node.max_image_bytes = image_size_of(value); }},
      {"cpu", [&](Value value) { config.node.guest_cpu = value.one_of(cpu_kinds()); }},
      {"mirror", [&](Value value) { config.mirror = value.text(); }},
      {"security_mirror", [&](Value value) { config.security_mirror = value.text(); }},
      {"kernel", [&](Value value) { guest.kernel = value.existing_path(); }},
      {"initramfs", [&](Value value) { guest.initramfs = value.existing_path(); }},
      {"root_disk", [&](Value value) { guest.root_disk = value.existing_path(); }},
      {"kernel_arguments", [&](Value value) { guest.command_line = value.text(); }},
      {"ready_text", [&](Value value) { guest.ready_text = value.text(); }},
  });
  if (config.image.empty() && guest.kernel.empty()) {
    section.at("image").reject("without a guest.image, guest.kernel must be set");
  }
}

void read_defaults(Value section, NodeSettings& node) {
  section.read_table({
      {"cpus", [&](Value value) { node.default_cpus = value.number<int64_t>(1, api::MAX_CPUS); }},
      {"memory", [&](Value value) { require_valid_memory(node.default_memory_bytes = value.size()); }},
      {"disk", [&](Value value) { require_valid_disk(node.default_disk_bytes = value.size()); }},
      {"idle_timeout", [&](Value value) { node.default_idle_timeout = value.idle_timeout(); }},
      {"egress", [&](Value value) { node.default_egress = to_words(*parse_egress(value.texts())); }},
  });
}

void read_idle(Value section, IdleSettings& idle) {
  section.read_table({
      {"cpu", [&](Value value) { idle.cpu_share = value.number(0.001, 32.0); }},
      {"disk", [&](Value value) { idle.disk_bytes_per_second = value.size(); }},
      {"network", [&](Value value) { idle.network_bytes_per_second = value.size(); }},
  });
}

void read_network(Value section, NetworkSettings& network) {
  section.read_table({
      {"allow", [&](Value value) { network.allowed = ranges_of(value); }},
      {"deny", [&](Value value) { network.denied = ranges_of(value); }},
      {"max_connections", [&](Value value) { network.max_connections = value.number<int64_t>(1, 16384); }},
  });
}

void read_gateway(Value section, Config& config) {
  const auto url_of = [](Value value) {
    return value.text().empty() ? "" : PreviewSite::parse(value.text()).url();
  };
  section.read_table({
      {"listen", [&](Value value) { config.gateway.address = address_of(value); }},
      {"url", [&](Value value) { config.node.preview_url = url_of(value); }},
      {"certificate", [&](Value value) { config.gateway.certificate = value.existing_path(); }},
      {"private_key", [&](Value value) { config.gateway.private_key = value.existing_path(); }},
      {"keep_host", [&](Value value) { config.proxying.keeps_host = value.flag(); }},
      {"trusted_proxies",
       [&](Value value) {
         config.proxying.trusted_proxies.clear();
         std::ranges::transform(value.texts(), std::back_inserter(config.proxying.trusted_proxies),
                                IpRange::parse);
       }},
  });
  if (config.gateway.certificate.empty() != config.gateway.private_key.empty()) {
    section.reject("gateway.certificate and gateway.private_key go together");
  }
}

void read_e2b(Value section, Config& config) {
  section.read_table({
      {"image", [&](Value value) { config.e2b.image = value.text(); }},
      {"public_ports", [&](Value value) { config.e2b.allows_public_ports = value.flag(); }},
  });
}

// As a browser names it in a request.
std::string origin_of(Value value) {
  static const std::regex form(R"((https?://([a-z0-9.-]{1,253}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?)/?|)");
  const std::string text = value.text();
  std::smatch parts;
  if (text.size() > 300 || !std::regex_match(text, parts, form)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text),
         "' is not a URL in small letters and without a path, such as https://console.example.com");
  }
  return parts[1];
}

void read_console(Value section, Config& config) {
  section.read_table({
      {"listen", [&](Value value) { config.console.address = address_of(value); }},
      {"url", [&](Value value) { config.node.console_url = origin_of(value); }},
      {"certificate", [&](Value value) { config.console.certificate = value.existing_path(); }},
      {"private_key", [&](Value value) { config.console.private_key = value.existing_path(); }},
  });
  if (config.console.certificate.empty() != config.console.private_key.empty()) {
    section.reject("console.certificate and console.private_key go together");
  }
}

void read_metrics(Value section, Config& config) {
  section.read_table({{"listen", [&](Value value) { config.metrics = address_of(value); }}});
}

void read_git(Value section, NodeSettings& node) {
  section.read_table({{"ca_file", [&](Value value) { node.git_ca_file = value.existing_path(); }}});
}

void read_jail(Value section, JailSettings& jail) {
  const auto cgroup_of = [](Value value) {
    return value.text() == "auto" ? value.text() : value.existing_path().string();
  };
  section.read_table({
      {"enabled", [&](Value value) { jail.enabled = value.flag(); }},
      {"user", [&](Value value) { jail.user = value.text(); }},
      {"group", [&](Value value) { jail.group = value.text(); }},
      {"cgroup", [&](Value value) { jail.cgroup = cgroup_of(value); }},
      {"cpus_per_vcpu", [&](Value value) { jail.cpus_per_vcpu = value.number(0.01, 8.0); }},
      {"cpus_for_devices", [&](Value value) { jail.cpus_for_devices = value.number(0.0, 64.0); }},
  });
}

void read_storage(Value section, NodeSettings& node) {
  section.read_table({
      {"quota", [&](Value value) { node.quota_bytes = value.size(); }},
      {"floor", [&](Value value) { node.disk_floor_bytes = value.size(); }},
  });
}

void read_bucket(Value section, storage::BucketSettings& bucket) {
  const auto url_of = [](Value value) {
    return value.text().empty() ? "" : storage::checked_bucket_url(value.text());
  };
  section.read_table({
      {"url", [&](Value value) { bucket.url = url_of(value); }},
      {"key_file", [&](Value value) { bucket.key_file = value.path(); }},
      {"checkpoint_interval", [&](Value value) { bucket.checkpoint_interval = value.deadline(); }},
  });
  if (bucket.checkpoint_interval < std::chrono::seconds(1)) {
    section.at("checkpoint_interval").reject("it must be at least 1s");
  }
  // A default would lie in the home, and be lost with it.
  if (!bucket.url.empty() && bucket.key_file.empty()) {
    section.at("url").reject("bucket.url needs bucket.key_file, which is made if it isn't there");
  }
}

// A value from a file that was saved on Windows ends in a carriage return.
std::string aws_variable(const char* name) {
  std::string value = environment(name);
  value.erase(value.find_last_not_of(" \t\r\n") + 1);
  if (std::ranges::any_of(value, [](unsigned char letter) { return letter < ' '; })) {
    fail(ErrorCode::INVALID_ARGUMENT, name, " has a control character");
  }
  return value;
}

void read_bucket_environment(storage::BucketSettings& bucket) {
  bucket.access_key = aws_variable("AWS_ACCESS_KEY_ID");
  bucket.secret_key = aws_variable("AWS_SECRET_ACCESS_KEY");
  bucket.session_token = aws_variable("AWS_SESSION_TOKEN");
  bucket.ca_file = aws_variable("AWS_CA_BUNDLE");
  for (const char* name : {"AWS_DEFAULT_REGION", "AWS_REGION"}) {
    const std::string region = aws_variable(name);
    bucket.region = region.empty() ? bucket.region : region;
  }
}

void read_admission(Value section, AdmissionSettings& admission) {
  section.read_table({
      {"overcommit", [&](Value value) { admission.overcommit = value.number(0.001, 1000.0); }},
      {"memory_floor", [&](Value value) { admission.memory_floor_bytes = value.size(); }},
  });
}

void read_pool(Value section, NodeSettings& node) {
  section.read_table({{"vms", [&](Value value) { node.pool_vms = value.number<int64_t>(0, 1000); }}});
}

void read_deadlines(Value section, Deadlines& deadlines) {
  section.read_table({
      {"boot", [&](Value value) { deadlines.boot = value.deadline(); }},
      {"answer", [&](Value value) { deadlines.answer = value.deadline(); }},
      {"stop", [&](Value value) { deadlines.stop = value.deadline(); }},
      {"store", [&](Value value) { deadlines.store = value.deadline(); }},
      {"step", [&](Value value) { deadlines.step = value.deadline(); }},
      {"health", [&](Value value) { deadlines.health = value.deadline(); }},
      {"git", [&](Value value) { deadlines.git = value.deadline(); }},
      {"peer", [&](Value value) { deadlines.peer = value.deadline(); }},
  });
}

void read_api(Value section, TcpSettings& tcp) {
  section.read_table({
      {"listen", [&](Value value) { tcp.address = address_of(value); }},
      {"certificate", [&](Value value) { tcp.certificate = value.existing_path(); }},
      {"private_key", [&](Value value) { tcp.private_key = value.existing_path(); }},
  });
  if (tcp.address && (tcp.certificate.empty() || tcp.private_key.empty())) {
    section.at("listen").reject("api.listen needs api.certificate and api.private_key");
  }
}

// It is looked up when it is dialled.
std::string endpoint_of(Value value) {
  static const std::regex form(R"(([A-Za-z0-9.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\]):([0-9]{1,5}))");
  const std::string text = value.text();
  std::smatch parts;
  if (text.size() > 300 || !std::regex_match(text, parts, form) || std::stoi(parts[2]) < 1 ||
      std::stoi(parts[2]) > UINT16_MAX) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text),
         "' is not a host and a port, such as 10.0.0.1:2379");
  }
  return text;
}

void read_cluster(Value section, Config& config) {
  ClusterSettings& cluster = config.cluster;
  section.read_table({
      {"listen", [&](Value value) { cluster.listen = address_of(value); }},
      {"advertise", [&](Value value) { cluster.advertise = value.text().empty() ? "" : endpoint_of(value); }},
      {"etcd",
       [&](Value list) {
         cluster.etcd.clear();
         list.for_each_item([&](Value value) { cluster.etcd.push_back(endpoint_of(value)); });
       }},
      {"certificates", [&](Value value) { cluster.certificates = value.existing_path(); }},
  });
  config.node.is_clustered = cluster.listen.has_value();
  if (!cluster.listen) {
    if (!cluster.etcd.empty()) {
      section.reject("cluster.etcd needs cluster.listen");
    }
    return;
  }
  if (cluster.etcd.empty() || cluster.certificates.empty()) {
    section.at("listen").reject("cluster.listen needs cluster.etcd and cluster.certificates");
  }
  const std::string& listen = cluster.listen->text;
  if (cluster.listen->port() == 0) {
    section.at("listen").reject("cluster.listen needs a port other than 0");
  }
  if (cluster.advertise.empty() && (listen.starts_with("0.0.0.0:") || listen.starts_with("[::]:"))) {
    section.at("listen").reject("on all addresses, cluster.listen needs cluster.advertise");
  }
  cluster.advertise = cluster.advertise.empty() ? listen : cluster.advertise;
}

void read_log(Value section, Config& config) {
  using spdlog::level::level_enum;
  const std::map<std::string, level_enum> levels = {{"debug", level_enum::debug},
                                                    {"info", level_enum::info},
                                                    {"warning", level_enum::warn},
                                                    {"error", level_enum::err}};
  const std::map<std::string, LogFormat> formats = {{"text", LogFormat::kText}, {"json", LogFormat::kJson}};
  section.read_table({
      {"level", [&](Value value) { config.log_level = value.one_of(levels); }},
      {"format", [&](Value value) { config.log_format = value.one_of(formats); }},
  });
}

void read_config(Value root, Config& config) {
  NodeSettings& node = config.node;
  root.read_table({
      {"host", [&](Value section) { read_host(section, config); }},
      {"emulated_host", [&](Value section) { read_emulated_host(section, config); }},
      {"guest", [&](Value section) { read_guest(section, config); }},
      {"defaults", [&](Value section) { read_defaults(section, node); }},
      {"idle", [&](Value section) { read_idle(section, node.idle); }},
      {"network", [&](Value section) { read_network(section, node.network); }},
      {"gateway", [&](Value section) { read_gateway(section, config); }},
      {"e2b", [&](Value section) { read_e2b(section, config); }},
      {"console", [&](Value section) { read_console(section, config); }},
      {"metrics", [&](Value section) { read_metrics(section, config); }},
      {"git", [&](Value section) { read_git(section, node); }},
      {"jail", [&](Value section) { read_jail(section, node.jail); }},
      {"storage", [&](Value section) { read_storage(section, node); }},
      {"bucket", [&](Value section) { read_bucket(section, node.bucket); }},
      {"admission", [&](Value section) { read_admission(section, node.admission); }},
      {"pool", [&](Value section) { read_pool(section, node); }},
      {"deadlines", [&](Value section) { read_deadlines(section, node.deadlines); }},
      {"api", [&](Value section) { read_api(section, config.tcp); }},
      {"cluster", [&](Value section) { read_cluster(section, config); }},
      {"log", [&](Value section) { read_log(section, config); }},
  });
}

}  // namespace

Config load_config(const fs::path& home, const fs::path& file) {
  Config config;
  config.node.home = home;
  const fs::path path = fs::absolute(file.empty() ? home / "ramet.toml" : file);
  const fs::path overlay = fs::absolute(home / kOverlayFile);
  const auto read = [&](const fs::path& each) {
    TomlValue::read_file(each, [&](Value root) { read_config(root, config); });
  };
  if (!file.empty() || fs::exists(path)) {
    // `ramet up` reads it, and then the node does, so a pipe won't do.
    if (!fs::is_regular_file(path)) {
      fail(ErrorCode::INVALID_ARGUMENT, "there is no configuration file ", path.string());
    }
    // A local cluster's nodes have links to one file, and its relative paths start where that lies.
    read(fs::exists(overlay) ? fs::canonical(path) : path);
  }
  if (fs::exists(overlay)) {
    read(overlay);
  }
  if (!config.node.bucket.url.empty()) {
    read_bucket_environment(config.node.bucket);
  }
  config.node.bucket.recovery = recovery_in(home);
  return config;
}

std::string name_of(std::optional<saved::CpuKind> cpu) {
  const auto found = std::ranges::find_if(cpu_kinds(), [&](const auto& kind) { return kind.second == cpu; });
  return found == cpu_kinds().end() ? "auto" : found->first;
}

std::string to_toml(const NodeSettings& settings, const ClusterSettings& cluster,
                    spdlog::level::level_enum log_level) {
  const auto millis = [](std::chrono::milliseconds value) {
    return concat(std::min<std::chrono::milliseconds>(value, std::chrono::days(7)).count(), "ms");
  };
  const auto list = [](const std::vector<std::string>& texts) {
    toml::array array;
    array.insert(array.end(), texts.begin(), texts.end());
    return array;
  };
  toml::array other_images;
  for (const auto& image : settings.other_images) {
    other_images.push_back(image.second.string());
  }
  const GuestSettings& guest = settings.guest;
  return concat(toml::table{
      {"host", toml::table{{"mode", "kvm"}}},
      {"guest", toml::table{{"image", ""},
                            {"name", settings.image_name},
                            {"other_images", other_images},
                            {"max_image_size", concat(settings.max_image_bytes)},
                            {"cpu", name_of(settings.guest_cpu)},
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
                           {"cpus_per_vcpu", settings.jail.cpus_per_vcpu},
                           {"cpus_for_devices", settings.jail.cpus_for_devices}}},
      {"gateway", toml::table{{"url", settings.preview_url}}},
      {"console", toml::table{{"url", settings.console_url}}},
      {"git", toml::table{{"ca_file", settings.git_ca_file.string()}}},
      {"storage",
       toml::table{{"quota", concat(settings.quota_bytes)}, {"floor", concat(settings.disk_floor_bytes)}}},
      {"bucket", toml::table{{"url", settings.bucket.url},
                             {"key_file", settings.bucket.key_file.string()},
                             {"checkpoint_interval", millis(settings.bucket.checkpoint_interval)}}},
      {"admission", toml::table{{"overcommit", settings.admission.overcommit},
                                {"memory_floor", concat(settings.admission.memory_floor_bytes)}}},
      {"pool", toml::table{{"vms", settings.pool_vms}}},
      {"deadlines", toml::table{{"boot", millis(settings.deadlines.boot)},
                                {"answer", millis(settings.deadlines.answer)},
                                {"stop", millis(settings.deadlines.stop)},
                                {"store", millis(settings.deadlines.store)},
                                {"step", millis(settings.deadlines.step)},
                                {"health", millis(settings.deadlines.health)},
                                {"git", millis(settings.deadlines.git)},
                                {"peer", millis(settings.deadlines.peer)}}},
      {"cluster", toml::table{{"listen", cluster.listen ? cluster.listen->text : ""},
                              {"advertise", cluster.advertise},
                              {"etcd", list(cluster.etcd)},
                              {"certificates", cluster.certificates.string()}}},
      {"log", toml::table{{"level", spdlog::level::to_string_view(log_level).data()}}}});
}

}  // namespace ramet
