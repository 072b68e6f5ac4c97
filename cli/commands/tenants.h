#pragma once

#include <chrono>
#include <optional>

#include "ramet/api/client/client.h"
#include "ramet/cli/output.h"

// `ramet tenant`, `token`, `usage` and `cache`.
namespace ramet::cli {

// What is left out stays as it is.
struct QuotaOptions {
  std::optional<uint64_t> vms;
  std::optional<uint64_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> stored_bytes;
};

void set_tenant(Client& client, const std::string& name, const QuotaOptions& options, Format format);
void list_tenants(Client& client, Format format);
int remove_tenants(Client& client, const std::vector<std::string>& names, Format format);

// Without any of the first three, the token is for the whole tenant.
struct TokenOptions {
  bool admin = false;
  bool standalone = false;
  std::string vm;
  std::optional<Message<api::Grant>> repository;  // A hosted one.
  std::optional<std::chrono::milliseconds> lifetime;
  std::string description;
};

void create_token(Client& client, const TokenOptions& options, Format format);
void list_tokens(Client& client, Format format);
int revoke_tokens(Client& client, const std::vector<std::string>& ids, Format format);

void usage(Client& client, Format format);
void clear_cache(Client& client, Format format);

}  // namespace ramet::cli
