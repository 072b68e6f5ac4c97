#pragma once

#include "ramet/cli/commands/repositories.h"
#include "ramet/cli/commands/tenants.h"
#include "ramet/cli/parser.h"

namespace ramet::cli {

// Adds `repo`, `tenant`, `token`, `usage`, `cache` and the commands for a cluster to a parser, and holds
// their arguments.
class CommandGroups {
 public:
  explicit CommandGroups(Parser& parser) : parser_(parser) {}
  CommandGroups(const CommandGroups&) = delete;

  void add();

 private:
  CLI::App* with_repository(CLI::App* command);
  void add_repositories(CLI::App* group);
  void add_repository_url(CLI::App* group);
  void add_repository_readers(CLI::App* group);
  void add_tenants(CLI::App* group);
  void add_tokens(CLI::App* group);
  void add_cluster();
  [[nodiscard]] Format format() const { return parser_.format(); }

  Parser& parser_;
  std::string name_;
  std::vector<std::string> names_;
  OriginOptions origin_;
  GitUrlOptions git_url_;
  GitPlace place_;
  std::string base_;
  uint32_t commit_count_ = 100;
  QuotaOptions quota_;
  TokenOptions token_;
  std::string node_;
  std::chrono::milliseconds console_lifetime_ = std::chrono::hours(12);
  bool omits_token_ = false;
  bool undoes_ = false;
  bool abandons_ = false;
};

}  // namespace ramet::cli
