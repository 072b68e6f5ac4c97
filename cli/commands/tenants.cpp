#include "ramet/cli/commands/tenants.h"

#include <iomanip>

#include "ramet/cli/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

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

// A tenant that is yet to be made has no limits.
Message<api::Quota> quota_of(Client& client, const std::string& name) {
  auto request = client.admin().actAsRequest();
  request.setName(name);
  try {
    return Message<api::Quota>(client.call(request.send().getTenant().infoRequest()).getTenant().getQuota());
  } catch (const kj::Exception& exception) {
    if (to_failure(exception).code != ErrorCode::NOT_FOUND) {
      throw;
    }
    return {};
  }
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

}  // namespace

void set_tenant(Client& client, const std::string& name, const QuotaOptions& options, Format format) {
  const auto present = quota_of(client, name);
  auto request = client.admin().putTenantRequest();
  request.setName(name);
  auto quota = request.initQuota();
  quota.setVms(options.vms.value_or(present->getVms()));
  quota.setCpus(options.cpus.value_or(present->getCpus()));
  quota.setMemoryBytes(options.memory_bytes.value_or(present->getMemoryBytes()));
  quota.setStoredBytes(options.stored_bytes.value_or(present->getStoredBytes()));
  const auto put = client.call(request);
  if (format == Format::kJson) {
    print(to_json(put.getInfo()));
  } else {
    std::cout << view(put.getInfo().getName()) << "\n";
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

}  // namespace ramet::cli
