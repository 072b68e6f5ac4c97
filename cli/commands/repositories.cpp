// `ramet repo`. A repository is given by its id or its name.
#include <kj/encoding.h>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::cli {
namespace {

// With neither `fork` nor `url`, the repository starts empty.
struct OriginOptions {
  std::string fork;
  std::string url;
  std::string password;
};

// Of the token that is made for the URL.
struct GitUrlOptions {
  bool without_token = false;
  api::Access access = api::Access::WRITE;
  std::optional<std::chrono::milliseconds> lifetime;
};

// What to read. Empty parts are the default branch and the root.
struct GitPlace {
  std::string repository;
  std::string revision;
  std::string path;
};

Row row_of(api::RepositoryInfo::Reader repository) {
  return {repository.getId(),
          repository.getTenant(),
          repository.getName(),
          format_bytes(repository.getStoredBytes()),
          format_time(repository.getCreatedUnixNanos()),
          repository.getDefaultBranch()};
}

Row row_of(api::Branch::Reader branch) {
  return {branch.getName(), branch.getCommit()};
}

Row row_of(api::Commit::Reader commit) {
  const std::string_view message = view(commit.getMessage());
  return {commit.getId(), format_time(commit.getAuthor().getUnixNanos()), commit.getAuthor().getName(),
          std::string(message.substr(0, message.find('\n')))};
}

Row row_of(api::TreeEntry::Reader entry) {
  using Kind = api::TreeEntry::Kind;
  const bool has_size = entry.getKind() != Kind::DIRECTORY && entry.getKind() != Kind::SUBMODULE;
  return {entry.getName(), std::string(enum_name(entry.getKind())),
          has_size ? format_bytes(entry.getSizeBytes()) : ""};
}

Row row_of(api::OverwrittenRef::Reader ref) {
  return {ref.getId(), format_time(ref.getUnixNanos()), ref.getName(), ref.getObject()};
}

// A file or a program gets the very bytes, and a terminal only their text.
api::ByteSink::Client content_sink() {
  if (::isatty(STDOUT_FILENO) != 1) {
    return sink_for(STDOUT_FILENO);
  }
  return line_sink([](std::string_view line) { write_output(STDOUT_FILENO, plain_text(line) + "\n"); });
}

std::string with_password(std::string url, capnp::Text::Reader password) {
  constexpr std::string_view kAfterScheme = "://";
  return url.insert(url.find(kAfterScheme) + kAfterScheme.size(),
                    concat("git:", kj::encodeUriComponent(password).cStr(), "@"));
}

void print_url(const std::string& url, const Json& token, Format format) {
  if (format == Format::kJson) {
    print({{"url", url}, {"token", token}});
  } else {
    std::cout << url << "\n";
  }
}

void print_url_with_token(Client& client, api::RepositoryInfo::Reader repository,
                          const GitUrlOptions& options, Format format) {
  auto request = client.tenant().createTokenRequest();
  auto scope = request.initScope().initRepository();
  scope.setId(repository.getId());
  scope.setAccess(options.access);
  if (options.lifetime) {
    request.setLifetimeMillis(options.lifetime->count());
  }
  request.setDescription("ramet repo url");
  const auto token = client.call(request);
  print_url(with_password(repository.getUrl(), token.getSecret()), to_json(token.getInfo()), format);
  if (format == Format::kText) {
    say(concat("the URL holds ", describe_new(token.getInfo())));
  }
}

void create_repository(Client& client, const std::string& name, const OriginOptions& origin, Format format) {
  auto request = client.tenant().createRepositoryRequest();
  request.setName(name);
  if (!origin.fork.empty()) {
    request.initOrigin().setFork(origin.fork);
  } else if (!origin.url.empty()) {
    auto remote = request.initOrigin().initRemote();
    remote.setUrl(origin.url);
    remote.setPassword(origin.password);
  }
  print_new(client.call(request).getInfo(), format);
}

void list_repositories(Client& client, Format format) {
  const auto repositories = fetch_all<api::RepositoryInfo>(
      client, [&] { return client.tenant().listRepositoriesRequest(); },
      [](const auto& page) { return page.getRepositories(); });
  print_list(repositories, {"ID", "TENANT", "NAME", "STORED", "CREATED", "BRANCH"}, row_of, format);
}

int remove_repositories(Client& client, const std::vector<std::string>& repositories, Format format) {
  return remove_each(repositories, format, [&](const std::string& repository) {
    client.call(client.repository(repository).deleteRequest());
  });
}

void repository_url(Client& client, const std::string& repository, const GitUrlOptions& options,
                    Format format) {
  const auto found = client.call(client.repository(repository).infoRequest());
  const auto info = found.getInfo();
  if (info.getUrl().size() == 0) {
    fail(ErrorCode::WRONG_STATE, "this node serves no git over HTTP: its gateway.listen is empty");
  }
  if (options.without_token) {
    print_url(info.getUrl(), Json(), format);
  } else if (client.call(client.tenant().infoRequest()).getToken().getScope().isRepository()) {
    print_url(info.getUrl(), Json(), format);
    say("a repository's token makes no others; give it to git as the password");
  } else {
    print_url_with_token(client, info, options, format);
  }
}

void list_branches(Client& client, const std::string& repository, Format format) {
  auto handle = client.repository(repository);
  const auto branches = fetch_all<api::Branch>(
      client, [&] { return handle.listBranchesRequest(); },
      [](const auto& page) { return page.getBranches(); });
  print_list(branches, {"NAME", "COMMIT"}, row_of, format);
}

void list_commits(Client& client, const GitPlace& place, uint32_t most, Format format) {
  auto handle = client.repository(place.repository);
  const auto make_request = [&] {
    auto request = handle.listCommitsRequest();
    request.setRevision(place.revision);
    request.setPath(place.path);
    return request;
  };
  const auto commits = fetch_all<api::Commit>(
      client, make_request, [](const auto& page) { return page.getCommits(); }, most == 0 ? SIZE_MAX : most);
  print_list(commits, {"COMMIT", "DATE", "AUTHOR", "SUBJECT"}, row_of, format);
}

void list_tree(Client& client, const GitPlace& place, Format format) {
  auto handle = client.repository(place.repository);
  const auto make_request = [&] {
    auto request = handle.listTreeRequest();
    request.setRevision(place.revision);
    request.setPath(place.path);
    return request;
  };
  const auto entries =
      fetch_all<api::TreeEntry>(client, make_request, [](const auto& page) { return page.getEntries(); });
  print_list(entries, {"NAME", "KIND", "SIZE"}, row_of, format);
}

void show_file(Client& client, const GitPlace& place) {
  auto request = client.repository(place.repository).readFileRequest();
  request.setRevision(place.revision);
  request.setPath(place.path);
  request.setContent(content_sink());
  client.call(request);
}

void show_diff(Client& client, const GitPlace& place, const std::string& base, Format format) {
  auto handle = client.repository(place.repository);
  const auto make_request = [&] {
    auto request = handle.diffRequest();
    request.setBase(base);
    request.setRevision(place.revision);
    return request;
  };
  if (format == Format::kJson) {
    print(to_json_array(
        fetch_all<api::ChangedFile>(client, make_request, [](const auto& page) { return page.getFiles(); })));
    return;
  }
  auto request = make_request();
  request.setPatch(content_sink());
  request.setLimit(1);
  client.call(request);
}

void list_overwritten(Client& client, const std::string& repository, Format format) {
  auto handle = client.repository(repository);
  const auto refs = fetch_all<api::OverwrittenRef>(
      client, [&] { return handle.listOverwrittenRequest(); },
      [](const auto& page) { return page.getRefs(); });
  print_list(refs, {"ID", "TIME", "REF", "OBJECT"}, row_of, format);
}

void restore_ref(Client& client, const std::string& repository, const std::string& id, Format format) {
  auto request = client.repository(repository).restoreRequest();
  request.setId(id);
  const auto restored = client.call(request);
  if (format == Format::kJson) {
    print(to_json(restored.getRef()));
  } else {
    say(concat(printable(view(restored.getRef().getName())), " is ", view(restored.getRef().getObject()),
               " again"));
  }
}

constexpr const char* kRevisionHelp = "A branch, a tag or a commit (default: the default branch)";
constexpr const char* kUrlHelp =
    "Each call makes a token for this repository alone, which `ramet token revoke` ends.";

void add_readers(Parser& parser, Command& group) {
  auto& place = parser.hold<GitPlace>();
  auto& count = parser.hold<std::optional<uint32_t>>();
  auto& other = parser.hold<std::string>();
  const auto add = [&](const char* name, const char* summary) {
    return group.add(name, summary).argument("REPO", place.repository, "The repository's name or id");
  };
  add("branches", "List the branches: a table on a terminal, or else their names")
      .calls([&](Client& client, Format format) { list_branches(client, place.repository, format); });
  add("log", "List the newest commits: a table on a terminal, or else their ids")
      .text("REVISION", "TEXT", place.revision, kRevisionHelp)
      .text("--path", "PATH", place.path, "Only those that changed this")
      .option("--count", "N", count, parse_count, "How many (default: 100; 0: all)")
      .calls(
          [&](Client& client, Format format) { list_commits(client, place, count.value_or(100), format); });
  add("tree", "List a directory: a table on a terminal, or else the names")
      .text("PATH", "TEXT", place.path, "The directory (default: the root)")
      .text("--revision", "TEXT", place.revision, kRevisionHelp)
      .calls([&](Client& client, Format format) { list_tree(client, place, format); });
  add("show", "Print a file")
      .argument("PATH", place.path, "From the repository's root")
      .text("--revision", "TEXT", place.revision, kRevisionHelp)
      .json_means("No effect: the output is the file's own")
      .calls([&](Client& client, Format /*format*/) { show_file(client, place); });
  add("diff", "Print what a revision changed, as a patch")
      .text("REVISION", "TEXT", place.revision,
            "A branch, a tag or a commit, or main...fix for what fix has changed since it left main")
      .text("--base", "REVISION", other, "What to compare it with (default: its first parent)")
      .json_means("List the changed files in JSON instead")
      .calls([&](Client& client, Format format) { show_diff(client, place, other, format); });
  add("overwritten", "List what pushes have deleted or rewound in the last 30 days")
      .calls([&](Client& client, Format format) { list_overwritten(client, place.repository, format); });
  add("restore", "Put back what a push has deleted or rewound")
      .argument("ID", other, "From `ramet repo overwritten`")
      .calls([&](Client& client, Format format) { restore_ref(client, place.repository, other, format); });
}

}  // namespace

void add_repositories(Parser& parser) {
  Command group = parser.add("repo", "Host git repositories, and read them");
  auto& name = parser.hold<std::string>();
  auto& origin = parser.hold<OriginOptions>();
  group.add("create", "Make a repository, and print its id")
      .option("NAME", "TEXT", name, parse_word, "A name to use in place of its id")
      .option("--fork", "REPO", origin.fork, parse_repository_name,
              "Copy the branches and tags of a hosted repository")
      .option("--from", "URL", origin.url, parse_git_url, "Copy them from another server")
      .excludes("--fork")
      .option("--password-env", "NAME", origin.password, required_environment,
              "The environment variable with that server's password or token")
      .needs("--from")
      .calls([&](Client& client, Format format) { create_repository(client, name, origin, format); });
  group.add("ls", "List the repositories: a table on a terminal, or else their ids").calls(list_repositories);

  auto& names = parser.hold<std::vector<std::string>>();
  group.add("rm", "Delete repositories; their forks and clones live on")
      .arguments("REPO", names, "Their names or ids")
      .calls([&](Client& client, Format format) { return remove_repositories(client, names, format); });

  auto& url = parser.hold<GitUrlOptions>();
  group.add("url", "Print a URL with which git clones and pushes")
      .footer(kUrlHelp)
      .argument("REPO", name, "The repository's name or id")
      .flag("--no-token", url.without_token, "Make no token; git will ask for one")
      .option("--access", "ACCESS", url.access, parse_choice<api::Access>, "read or write (default: write)")
      .excludes("--no-token")
      .option("--expires-in", "DURATION", url.lifetime, parse_duration, kLifetimeHelp)
      .excludes("--no-token")
      .calls([&](Client& client, Format format) { repository_url(client, name, url, format); });
  add_readers(parser, group);
}

}  // namespace ramet::cli
