#pragma once

#include <chrono>
#include <optional>

#include "ramet/api/client/client.h"
#include "ramet/cli/output.h"

// `ramet repo`. A repository is given by its id or its name.
namespace ramet::cli {

// With neither `fork` nor `url`, the repository starts empty.
struct OriginOptions {
  std::string fork;
  std::string url;
  std::string password;
};

void create_repository(Client& client, const std::string& name, const OriginOptions& origin, Format format);
void list_repositories(Client& client, Format format);
int remove_repositories(Client& client, const std::vector<std::string>& repositories, Format format);

// Of the token that is made for the URL.
struct GitUrlOptions {
  bool without_token = false;
  api::Access access = api::Access::WRITE;
  std::optional<std::chrono::milliseconds> lifetime;
};

void repository_url(Client& client, const std::string& repository, const GitUrlOptions& options,
                    Format format);

// What to read. Empty parts are the default branch and the root.
struct GitPlace {
  std::string repository;
  std::string revision;
  std::string path;
};

void list_branches(Client& client, const std::string& repository, Format format);
void list_commits(Client& client, const GitPlace& place, uint32_t most, Format format);
void list_tree(Client& client, const GitPlace& place, Format format);
void show_file(Client& client, const GitPlace& place);
void show_diff(Client& client, const GitPlace& place, const std::string& base, Format format);
void list_overwritten(Client& client, const std::string& repository, Format format);
void restore_ref(Client& client, const std::string& repository, const std::string& id, Format format);

}  // namespace ramet::cli
