#include "ramet/cli/specs/spec_file.h"

#include "ramet/api/client/client.h"
#include "ramet/cli/option_values.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/cli/specs/policy.h"
#include "ramet/node/config/toml_value.h"
#include "ramet/schema/network/egress.h"

namespace ramet::cli {
namespace {

using Value = const TomlValue&;
using api::Recipe;

constexpr uint16_t kExecutableMode = 0755;

template <typename List, typename Read>
void read_items(Value items, List list, const Read& read) {
  unsigned index = 0;
  items.for_each_item([&](Value item) { read(item, list[index++]); });
}

uint16_t port_of(Value value) {
  return value.number<int64_t>(1, UINT16_MAX);
}

void read_labels(Value table, capnp::List<api::Label>::Builder labels) {
  unsigned index = 0;
  table.for_each_entry([&](const std::string& key, Value value) {
    labels[index].setKey(key);
    labels[index++].setValue(value.text());
  });
}

void read_environment(Value table, capnp::List<Recipe::Variable>::Builder variables) {
  unsigned index = 0;
  table.for_each_entry([&](const std::string& name, Value value) {
    variables[index].setName(name);
    variables[index++].setValue(value.text());
  });
}

void read_policy(Value table, api::PolicyChange::Builder policy) {
  TomlValue::Keys keys;
  for (const Trait& trait : policy_traits()) {
    keys.emplace(trait.key, [&](Value value) { trait.from_spec(policy, value); });
  }
  table.read_table(keys);
}

std::vector<std::string> secret_names_of(Value items) {
  std::vector<std::string> names;
  items.for_each_item([&](Value item) {
    if (item.is_table() || item.text().find('=') != std::string::npos) {
      fail(ErrorCode::INVALID_ARGUMENT,
           "it must list only names, whose values come from the environment or --secret");
    }
    names.push_back(parse_word(item.text()));
  });
  return names;
}

void read_user(Value item, Recipe::User::Builder user) {
  if (!item.is_table()) {
    user.setName(item.text());
    return;
  }
  item.read_table({
      {"name", [&](Value value) { user.setName(value.text()); }},
      {"groups", [&](Value value) { fill_texts(user.initGroups(value.item_count()), value.texts()); }},
      {"sudo", [&](Value value) { user.setSudo(value.flag()); }},
  });
  item.require_key("name");
}

void read_runtime(Value item, Recipe::Runtime::Builder runtime) {
  constexpr std::string_view kBunAt = "bun@";
  const std::string name = item.text();
  if (name == "node") {
    runtime.setNode();
  } else if (name == "bun") {
    runtime.setBun("");
  } else if (name.starts_with(kBunAt) && name != kBunAt) {
    runtime.setBun(name.substr(kBunAt.size()));
  } else {
    fail(ErrorCode::INVALID_ARGUMENT, R"(it must be "node", "bun" or "bun@VERSION", not ")", printable(name),
         '"');
  }
}

// For the table of a grant, which has `keys` besides its own.
void read_grant_table(Value table, api::Grant::Builder grant, TomlValue::Keys keys) {
  auto source = grant.initSource();
  const auto remote = [&] {
    if (!table.has("url")) {
      fail(ErrorCode::INVALID_ARGUMENT, "it goes only with a 'url'");
    }
    return source.isOutside() ? source.getOutside() : source.initOutside();
  };
  keys.insert({
      {"name", [&](Value value) { source.setHosted(parse_repository_name(value.text())); }},
      {"url", [&](Value value) { remote().setUrl(parse_git_url(value.text())); }},
      {"access", [&](Value value) { grant.setAccess(parse_choice<api::Access>(value.text())); }},
      {"username", [&](Value value) { remote().setUsername(value.text()); }},
      {"password", [&](Value value) { remote().setPassword(value.text()); }},
      {"password_env", [&](Value value) { remote().setPassword(required_environment(value.text())); }},
  });
  table.read_table(keys);
  table.require_one_key("name", "url");
  if (table.has("password")) {
    table.require_one_key("password", "password_env");
  }
}

void read_grant(Value item, api::Grant::Builder grant) {
  if (item.is_table()) {
    read_grant_table(item, grant, {});
    return;
  }
  const auto parsed = parse_grant(item.text());
  grant.setSource(parsed->getSource());
  grant.setAccess(parsed->getAccess());
}

void read_service_grant(Value table, api::ServiceGrant::Builder grant) {
  table.read_table({
      {"name", [&](Value value) { grant.setName(value.text()); }},
      {"url", [&](Value value) { grant.setUrl(value.text()); }},
      {"key", [&](Value value) { grant.setKey(value.text()); }},
      {"key_env", [&](Value value) { grant.setKey(required_environment(value.text())); }},
      {"header", [&](Value value) { grant.setHeader(value.text()); }},
  });
  table.require_key("name");
  table.require_key("url");
  table.require_one_key("key", "key_env");
}

void read_checkout(Value item, Recipe::Checkout::Builder checkout) {
  if (!item.is_table()) {
    checkout.setGrant(*parse_grant(item.text()));
    return;
  }
  const TomlValue::Keys keys = {
      {"revision", [&](Value value) { checkout.setRevision(value.text()); }},
      {"path", [&](Value value) { checkout.setPath(value.text()); }},
      {"user", [&](Value value) { checkout.setUser(value.text()); }},
  };
  read_grant_table(item, checkout.initGrant(), keys);
}

// As in git, a copy keeps no more of its source's mode than whether it is executable.
void copy_source(const fs::path& source, Recipe::File::Builder file, bool has_own_mode) {
  if (!fs::is_regular_file(source)) {
    fail(ErrorCode::INVALID_ARGUMENT, source, " is not a regular file");
  }
  if (fs::file_size(source) > kMaxSpecBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, source, " is larger than the ", format_bytes(kMaxSpecBytes),
         " that a spec may have; put it in a repository");
  }
  file.setContent(data_of(bytes_of(read_file(source))));
  if (!has_own_mode && (fs::status(source).permissions() & fs::perms::owner_exec) != fs::perms::none) {
    file.setMode(kExecutableMode);
  }
}

void read_guest_file(Value table, Recipe::File::Builder file) {
  table.read_table({
      {"path", [&](Value value) { file.setPath(value.text()); }},
      {"content", [&](Value value) { file.setContent(data_of(bytes_of(value.text()))); }},
      {"source", [&](Value value) { copy_source(value.existing_path(), file, table.has("mode")); }},
      {"mode", [&](Value value) { file.setMode(value.file_mode()); }},
      {"user", [&](Value value) { file.setUser(value.text()); }},
  });
  table.require_key("path");
  table.require_one_key("content", "source");
}

void read_script(Value item, Recipe::Script::Builder script) {
  if (!item.is_table()) {
    script.setScript(item.text());
    return;
  }
  item.read_table({
      {"script", [&](Value value) { script.setScript(value.text()); }},
      {"user", [&](Value value) { script.setUser(value.text()); }},
      {"directory", [&](Value value) { script.setDirectory(value.text()); }},
  });
  item.require_key("script");
}

void read_service(Value table, Recipe::Service::Builder service) {
  table.read_table({
      {"name", [&](Value value) { service.setName(value.text()); }},
      {"command", [&](Value value) { service.setCommand(value.text()); }},
      {"user", [&](Value value) { service.setUser(value.text()); }},
      {"directory", [&](Value value) { service.setDirectory(value.text()); }},
      {"needs_secrets", [&](Value value) { service.setNeedsSecrets(value.flag()); }},
  });
  table.require_key("name");
  table.require_key("command");
}

void read_dev_server(Value item, Recipe::DevServer::Builder server) {
  if (!item.is_table()) {
    server.setCommand(item.text());
    return;
  }
  item.read_table({
      {"command", [&](Value value) { server.setCommand(value.text()); }},
      {"install", [&](Value value) { server.setInstall(value.text()); }},
      {"port", [&](Value value) { server.setPort(port_of(value)); }},
      {"health_path", [&](Value value) { server.setHealthPath(value.text()); }},
      {"health_timeout", [&](Value value) { server.setHealthTimeoutMillis(value.deadline().count()); }},
      {"user", [&](Value value) { server.setUser(value.text()); }},
      {"directory", [&](Value value) { server.setDirectory(value.text()); }},
      {"needs_secrets", [&](Value value) { server.setNeedsSecrets(value.flag()); }},
  });
  item.require_key("command");
}

TomlValue::Keys recipe_keys(Recipe::Builder& recipe) {
  return {
      {"users", [&](Value value) { read_items(value, recipe.initUsers(value.item_count()), read_user); }},
      {"environment",
       [&](Value value) { read_environment(value, recipe.initEnvironment(value.entry_count())); }},
      {"directory", [&](Value value) { recipe.setDirectory(value.text()); }},
      {"packages", [&](Value value) { fill_texts(recipe.initPackages(value.item_count()), value.texts()); }},
      {"runtimes",
       [&](Value value) { read_items(value, recipe.initRuntimes(value.item_count()), read_runtime); }},
      {"repositories",
       [&](Value value) { read_items(value, recipe.initRepositories(value.item_count()), read_checkout); }},
      {"files",
       [&](Value value) { read_items(value, recipe.initFiles(value.item_count()), read_guest_file); }},
      {"setup", [&](Value value) { read_items(value, recipe.initSetup(value.item_count()), read_script); }},
      {"services",
       [&](Value value) { read_items(value, recipe.initServices(value.item_count()), read_service); }},
      {"user", [&](Value value) { recipe.setUser(value.text()); }},
      {"entrypoint", [&](Value value) { recipe.setEntrypoint(value.flag()); }},
      {"dev_server", [&](Value value) { read_dev_server(value, recipe.initDevServer()); }},
  };
}

template <typename Quantity>
void read_size(Value value, Quantity quantity, void (*require_valid)(uint64_t)) {
  require_valid(value.size());
  quantity.setBytes(value.size());
}

void read_spec(Value root, api::VmSpec::Builder spec, std::vector<std::string>& secret_names) {
  auto recipe = spec.initRecipe();
  TomlValue::Keys keys = recipe_keys(recipe);
  keys.insert({
      {"name", [&](Value value) { spec.setName(value.text()); }},
      {"service_grants",
       [&](Value value) {
         read_items(value, spec.initServiceGrants(value.item_count()), read_service_grant);
       }},
      {"image", [&](Value value) { spec.setImage(value.text()); }},
      {"snapshot", [&](Value value) { spec.setSnapshot(value.text()); }},
      {"cpus", [&](Value value) { spec.getCpus().setCount(value.number<int64_t>(1, api::MAX_CPUS)); }},
      {"memory", [&](Value value) { read_size(value, spec.getMemory(), require_valid_memory); }},
      {"disk", [&](Value value) { read_size(value, spec.getDisk(), require_valid_disk); }},
      {"policy", [&](Value value) { read_policy(value, spec.initPolicy()); }},
      {"labels", [&](Value value) { read_labels(value, spec.initLabels(value.entry_count())); }},
      {"build_egress", [&](Value value) { spec.getBuildEgress().setValue(*parse_egress(value.texts())); }},
      {"secrets", [&](Value value) { secret_names = secret_names_of(value); }},
      {"grants", [&](Value value) { read_items(value, spec.initGrants(value.item_count()), read_grant); }},
  });
  root.read_table(keys);
  if (root.has("image") && root.has("snapshot")) {
    root.at("image").reject("a VM starts from an image or from a snapshot, not from both");
  }
}

}  // namespace

SpecFile read_spec_file(const fs::path& file) {
  SpecFile result;
  result.spec = Message<api::VmSpec>::build([&](api::VmSpec::Builder spec) {
    TomlValue::read_file(file, [&](Value root) { read_spec(root, spec, result.secret_names); });
  });
  return result;
}

}  // namespace ramet::cli
