// `ramet tenant`, `token`, `usage` and `cache`.
#include <iomanip>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

// What is left out stays as it is.
struct QuotaOptions {
  std::optional<uint64_t> vms;
  std::optional<uint64_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> stored_bytes;
};

// Without any of the first three, the token is for the whole tenant.
struct TokenOptions {
  bool admin = false;
  bool standalone = false;
  std::string vm;
  std::optional<Message<api::Grant>> repository;  // A hosted one.
  std::optional<std::chrono::milliseconds> lifetime;
  std::string description;
};

std::string format_count(uint64_t count) {
  return std::to_string(count);
}

std::string format_limit(uint64_t limit, std::string (*format)(uint64_t)) {
  return limit == 0 ? "unlimited" : format(limit);
}

std::string format_share(uint64_t used, uint64_t limit, std::string (*format)(uint64_t)) {
  return limit == 0 ? format(used) : concat(format(used), " of ", format(limit));
}

Row row_of(api::TenantInfo::Reader tenant) {
  const auto quota = tenant.getQuota();
  return {tenant.getName(),
          format_limit(quota.getVms(), format_count),
          format_limit(quota.getCpus(), format_count),
          format_limit(quota.getMemoryBytes(), format_bytes),
          format_limit(quota.getStoredBytes(), format_bytes),
          format_time(tenant.getCreatedUnixNanos())};
}

Row row_of(api::TokenInfo::Reader token) {
  const int64_t expiry = token.getExpiresUnixNanos();
  return {token.getId(), token.getTenant(), format_scope(token.getScope()),
          expiry == 0 ? "never" : format_time(expiry), token.getDescription()};
}

Row usage_row(const std::string& id, api::Usage::Reader usage) {
  const auto tenths = [](double number) { return concat(std::fixed, std::setprecision(1), number); };
  return {id, tenths(usage.getCpuSeconds()), tenths(usage.getMemoryByteSeconds() / kGiB),
          format_bytes(usage.getStoredBytes())};
}

// Nothing if there is no such tenant.
std::optional<Message<api::TenantInfo>> update_tenant(Client& client, const std::string& name,
                                                      const QuotaOptions& options) {
  auto request = client.admin().updateTenantRequest();
  request.setName(name);
  const auto fill = [](auto limit, std::optional<uint64_t> value) {
    value ? limit.setValue(*value) : limit.setUnchanged();
  };
  fill(request.getQuota().getVms(), options.vms);
  fill(request.getQuota().getCpus(), options.cpus);
  fill(request.getQuota().getMemoryBytes(), options.memory_bytes);
  fill(request.getQuota().getStoredBytes(), options.stored_bytes);
  try {
    return Message<api::TenantInfo>(client.call(request).getInfo());
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::NOT_FOUND) {
      throw;
    }
    return std::nullopt;
  }
}

Message<api::TenantInfo> make_tenant(Client& client, const std::string& name, const QuotaOptions& options) {
  auto request = client.admin().putTenantRequest();
  request.setName(name);
  auto quota = request.initQuota();
  quota.setVms(options.vms.value_or(0));
  quota.setCpus(options.cpus.value_or(0));
  quota.setMemoryBytes(options.memory_bytes.value_or(0));
  quota.setStoredBytes(options.stored_bytes.value_or(0));
  return Message<api::TenantInfo>(client.call(request).getInfo());
}

void fill_scope(api::Scope::Builder scope, const TokenOptions& options) {
  if (options.admin) {
    scope.setAdmin();
  } else if (!options.vm.empty()) {
    scope.setVm(options.vm);
  } else if (options.repository) {
    auto repository = scope.initRepository();
    repository.setId((*options.repository)->getSource().getHosted());
    repository.setAccess((*options.repository)->getAccess());
  }
}

void print_usage(api::TenantInfo::Reader tenant, api::TenantUsage::Reader total,
                 const std::vector<Message<api::VmUsage>>& vms) {
  std::vector<Row> rows = {{"VM", "CPU-SECONDS", "GIB-SECONDS", "STORED"}};
  for (const auto& vm : vms) {
    rows.push_back(usage_row(vm->getId(), vm->getUsage()));
  }
  rows.push_back(usage_row("total", total.getUsage()));
  print_table(std::move(rows));
  const auto quota = tenant.getQuota();
  say(concat(
      "tenant ", view(tenant.getName()),
      "; VMs: ", format_share(total.getVms(), quota.getVms(), format_count),
      ", CPUs: ", format_share(total.getCpus(), quota.getCpus(), format_count),
      ", memory: ", format_share(total.getMemoryBytes(), quota.getMemoryBytes(), format_bytes),
      ", stored: ", format_share(total.getUsage().getStoredBytes(), quota.getStoredBytes(), format_bytes)));
}

void set_tenant(Client& client, const std::string& name, const QuotaOptions& options, Format format) {
  const auto updated = update_tenant(client, name, options);
  const auto tenant = updated ? *updated : make_tenant(client, name, options);
  if (format == Format::kJson) {
    print(to_json(*tenant));
  } else {
    std::cout << view(tenant->getName()) << "\n";
  }
}

void list_tenants(Client& client, Format format) {
  auto admin = client.admin();
  const auto tenants = fetch_all<api::TenantInfo>(
      client, [&] { return admin.listTenantsRequest(); }, [](const auto& page) { return page.getTenants(); });
  print_list(tenants, {"NAME", "VMS", "CPUS", "MEMORY", "STORAGE", "CREATED"}, row_of, format);
}

int remove_tenants(Client& client, const std::vector<std::string>& names, Format format) {
  return remove_each(names, format, [&](const std::string& name) {
    auto request = client.admin().deleteTenantRequest();
    request.setName(name);
    client.call(request);
  });
}

void create_token(Client& client, const TokenOptions& options, Format format) {
  auto request = client.tenant().createTokenRequest();
  fill_scope(request.initScope(), options);
  if (options.lifetime) {
    request.setLifetimeMillis(options.lifetime->count());
  }
  request.setDescription(options.description);
  request.setStandalone(options.standalone);
  const auto token = client.call(request);
  if (format == Format::kJson) {
    Json info = to_json(token.getInfo());
    info["secret"] = view(token.getSecret());
    print(info);
  } else {
    std::cout << view(token.getSecret()) << "\n";
    say(concat("this is the only copy of ", describe_new(token.getInfo())));
  }
}

void list_tokens(Client& client, Format format) {
  const auto tokens = fetch_all<api::TokenInfo>(
      client, [&] { return client.tenant().listTokensRequest(); },
      [](const auto& page) { return page.getTokens(); });
  print_list(tokens, {"ID", "TENANT", "SCOPE", "EXPIRES", "DESCRIPTION"}, row_of, format);
}

int revoke_tokens(Client& client, const std::vector<std::string>& ids, Format format) {
  return remove_each(ids, format, [&](const std::string& id) {
    auto request = client.tenant().revokeTokenRequest();
    request.setId(id);
    client.call(request);
  });
}

void usage(Client& client, Format format) {
  const auto own = client.call(client.tenant().infoRequest());
  Message<api::TenantUsage> total;
  const auto keep_total = [&](const auto& page) {
    total = Message<api::TenantUsage>(page.getTotal());
    return page.getVms();
  };
  const auto vms =
      fetch_all<api::VmUsage>(client, [&] { return client.tenant().usageRequest(); }, keep_total);
  if (format == Format::kText) {
    print_usage(own.getTenant(), *total, vms);
    return;
  }
  print({{"tenant", to_json(own.getTenant())},
         {"total", to_json(total->getUsage())},
         {"now",
          {{"vms", total->getVms()}, {"cpus", total->getCpus()}, {"memory_bytes", total->getMemoryBytes()}}},
         {"vms", to_json_array(vms)}});
}

void clear_cache(Client& client, Format format) {
  const uint64_t steps = client.call(client.tenant().clearCacheRequest()).getSteps();
  if (format == Format::kJson) {
    print({{"steps", steps}});
  } else {
    say(concat("forgot ", steps, steps == 1 ? " cached step" : " cached steps"));
  }
}

constexpr const char* kTokenHelp =
    "Without --admin, --vm or --repo, the token may do all that its tenant may.";

Message<api::Grant> parse_hosted_grant(const std::string& text) {
  auto grant = parse_grant(text);
  if (!grant->getSource().isHosted()) {
    fail(ErrorCode::INVALID_ARGUMENT, "it must be a hosted repository, not a URL");
  }
  return grant;
}

void add_tokens(Parser& parser) {
  Command group = parser.add("token", "Make and revoke tokens");
  auto& token = parser.hold<TokenOptions>();
  group.add("create", "Make a token, and print its secret")
      .footer(kTokenHelp)
      .flag("--admin", token.admin, "For the node and all its tenants")
      .option("--vm", "VM", token.vm, parse_word, "To use one VM")
      .excludes("--admin")
      .option("--repo", "REPO[:write]", token.repository, parse_hosted_grant,
              "To read one repository, or also to push to it")
      .excludes("--admin")
      .excludes("--vm")
      .option("--expires-in", "DURATION", token.lifetime, parse_duration, kLifetimeHelp)
      .text("--description", "TEXT", token.description, "A note for `ramet token ls`")
      .flag("--standalone", token.standalone,
            "As an administrator, let it outlive the token that you use now")
      .calls([&](Client& client, Format format) { create_token(client, token, format); });
  group.add("ls", "List the tokens: a table on a terminal, or else their ids").calls(list_tokens);
  auto& ids = parser.hold<std::vector<std::string>>();
  group.add("revoke", "End tokens, on open connections too")
      .arguments("ID", ids, "Their ids, from `ramet token ls`")
      .calls([&](Client& client, Format format) { return revoke_tokens(client, ids, format); });
}

}  // namespace

void add_tenants(Parser& parser) {
  Command group = parser.add("tenant", "Make tenants, and set their quotas");
  auto& name = parser.hold<std::string>();
  auto& quota = parser.hold<QuotaOptions>();
  group.add("set", "Make a tenant, or change its quota")
      .footer("0 is no limit. What is left out stays as it is.")
      .argument("NAME", name, "Small letters, digits and dashes")
      .option("--vms", "N", quota.vms, parse_count, "Its VMs, in any state")
      .option("--cpus", "N", quota.cpus, parse_count, "The vCPUs of those that run")
      .option("--memory", "SIZE", quota.memory_bytes, parse_size, "The memory of those that run")
      .option("--storage", "SIZE", quota.stored_bytes, parse_size,
              "Its VMs, snapshots, images, cached steps and repositories")
      .calls([&](Client& client, Format format) { set_tenant(client, name, quota, format); });
  group.add("ls", "List the tenants: a table on a terminal, or else their names").calls(list_tenants);
  auto& names = parser.hold<std::vector<std::string>>();
  group.add("rm", "Delete tenants that have no VM, snapshot, image or repository")
      .arguments("NAME", names, "Their names")
      .calls([&](Client& client, Format format) { return remove_tenants(client, names, format); });
  add_tokens(parser);
  parser.add("usage", "Show what a tenant and each of its VMs have used").calls(usage);
  parser.add("cache", "Manage the cached steps of specs")
      .add("clear", "Forget a tenant's cached steps, so that they run again")
      .calls(clear_cache);
}

}  // namespace ramet::cli
