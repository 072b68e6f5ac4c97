#include "ramet/cluster/git/repository_server.h"

#include <kj/encoding.h>

#include <charconv>

#include "ramet/actors/paging.h"
#include "ramet/schema/byte_streams.h"

namespace ramet {
namespace {

template <typename Number>
Number to_number(std::string_view digits) {
  Number number = 0;
  std::from_chars(digits.begin() + std::min(digits.size(), digits.find_first_not_of(' ')), digits.end(),
                  number);
  return number;
}

kj::String to_utf8(std::string_view bytes) {
  return kj::decodeUtf32(kj::encodeUtf32(kj::arrayPtr(bytes.data(), bytes.size())));
}

std::vector<std::string_view> fields_of(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  while (!text.empty()) {
    fields.push_back(take_field(text, separator));
  }
  return fields;
}

std::string path_in_repository(capnp::Text::Reader text) {
  std::string path = fs::path(view(text)).relative_path().lexically_normal();
  if (path.size() > api::MAX_PATH_BYTES || path.find('\0') != std::string::npos ||
      (path + "/").starts_with("../")) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(view(text)), "' can't be a path in a repository");
  }
  return path == "." ? "" : path;
}

// Where a list goes on. Its cursor is "COMMIT.OFFSET".
struct Position {
  std::string commit;
  uint32_t offset = 0;

  [[nodiscard]] std::string cursor(size_t further) const { return concat(commit, ".", offset + further); }
};

constexpr const char* kCommitFormat = "--format=%H%x00%P%x00%an%x00%ae%x00%at%x00%cn%x00%ce%x00%ct%x00%B";
constexpr size_t kCommitFields = 9;

void fill_commit(api::Commit::Builder commit, std::span<const std::string_view> fields) {
  const auto sign = [](api::Commit::Signature::Builder signature, std::span<const std::string_view> three) {
    constexpr int64_t kNanosPerSecond = 1'000'000'000;
    signature.setName(to_utf8(three[0]));
    signature.setEmail(to_utf8(three[1]));
    signature.setUnixNanos(std::clamp<int64_t>(to_number<int64_t>(three[2]), 0, INT64_MAX / kNanosPerSecond) *
                           kNanosPerSecond);
  };
  const auto parents = fields_of(fields[1], ' ');
  commit.setId(std::string(fields[0]));
  fill_texts(commit.initParents(parents.size()), std::vector<std::string>(parents.begin(), parents.end()));
  sign(commit.initAuthor(), fields.subspan(2));
  sign(commit.initCommitter(), fields.subspan(5));
  commit.setMessage(to_utf8(fields[8]));
}

// "MODE TYPE ID SIZE", a tab, and the name.
void fill_entry(api::TreeEntry::Builder entry, std::string_view line) {
  using Kind = api::TreeEntry::Kind;
  const std::map<std::string_view, Kind> kinds = {{"040000", Kind::DIRECTORY},
                                                  {"100755", Kind::EXECUTABLE},
                                                  {"120000", Kind::LINK},
                                                  {"160000", Kind::SUBMODULE}};
  const auto kind = kinds.find(take_field(line, ' '));
  entry.setKind(kind == kinds.end() ? Kind::FILE : kind->second);
  take_field(line, ' ');
  entry.setId(std::string(take_field(line, ' ')));
  entry.setSizeBytes(to_number<uint64_t>(take_field(line, '\t')));
  entry.setName(std::string(line));
}

std::vector<Message<api::ChangedFile>> parse_changes(std::string_view listed) {
  using Kind = api::ChangedFile::Kind;
  std::vector<Message<api::ChangedFile>> changes;
  while (!listed.empty()) {
    changes.push_back(Message<api::ChangedFile>::build([&](auto root) {
      const std::string_view status = take_field(listed, '\0');
      if (status.starts_with('R')) {
        root.setKind(Kind::RENAMED);
        root.setOldPath(std::string(take_field(listed, '\0')));
      } else if (status == "A" || status == "D") {
        root.setKind(status == "A" ? Kind::ADDED : Kind::REMOVED);
      }
      root.setPath(std::string(take_field(listed, '\0')));
    }));
  }
  return changes;
}

class RepositoryServer final : public api::Repository::Server {
 public:
  RepositoryServer(const storage::Catalog& catalog, Repositories& repositories, RepositoryId id)
      : catalog_(catalog), repositories_(repositories), id_(std::move(id)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*repositories_.with_url(*now()));
    return kj::READY_NOW;
  }

  kj::Promise<void> delete_(DeleteContext context) override {
    allow_cancellation(context);
    return repositories_.remove(id_);
  }

  kj::Promise<void> listBranches(ListBranchesContext context) override {
    const uint32_t limit = context.getParams().getLimit();
    require_valid_page_size(limit);
    std::ignore = now();
    const storage::Refs refs =
        catalog_.refs(id_, "refs/heads/", view(context.getParams().getCursor()), limit + 1);
    auto branches = context.getResults().initBranches(std::min<size_t>(limit, refs.size()));
    auto ref = refs.begin();
    for (auto branch : branches) {
      branch.setName(ref->first);
      branch.setCommit((ref++)->second);
    }
    context.getResults().setNextCursor(ref == refs.end() ? "" : std::prev(ref)->first);
    return kj::READY_NOW;
  }

  kj::Promise<void> listCommits(ListCommitsContext context) override { return list_commits(context); }
  kj::Promise<void> listTree(ListTreeContext context) override { return list_tree(context); }
  kj::Promise<void> readFile(ReadFileContext context) override { return read_file(context); }
  kj::Promise<void> diff(DiffContext context) override { return compare(context); }

  Async<void> list_commits(ListCommitsContext context) {
    allow_cancellation(context);
    const auto params = context.getParams();
    const std::string path = path_in_repository(params.getPath());
    const Position from = co_await find_position(params);
    if (from.commit.empty()) {
      co_return;
    }
    Git::Call logging = call({"log", "-z", kCommitFormat, concat("--skip=", from.offset),
                              concat("--max-count=", params.getLimit() + 1), from.commit, "--"});
    if (!path.empty()) {
      logging.arguments.push_back(path);
    }
    auto asking = repositories_.git().ask(std::move(logging));
    const std::string log = co_await kj::mv(asking);
    const auto fields = fields_of(log, '\0');
    const size_t count = fields.size() / kCommitFields;
    auto commits = context.getResults().initCommits(std::min<size_t>(count, params.getLimit()));
    for (unsigned index = 0; index < commits.size(); ++index) {
      fill_commit(commits[index], std::span(fields).subspan(index * kCommitFields));
    }
    context.getResults().setNextCursor(count > commits.size() ? from.cursor(commits.size()) : "");
  }

  Async<void> list_tree(ListTreeContext context) {
    allow_cancellation(context);
    const auto params = context.getParams();
    const std::string path = path_in_repository(params.getPath());
    const Position from = co_await find_position(params);
    if (from.commit.empty() && path.empty()) {
      co_return;
    }
    auto asking =
        repositories_.git().ask(about_path({"ls-tree", "-z", "--long"}, from.commit, path, "directory"));
    const std::string listed = co_await kj::mv(asking);
    const auto lines = fields_of(listed, '\0');
    const auto rest = std::span(lines).subspan(std::min<size_t>(from.offset, lines.size()));
    auto entries = context.getResults().initEntries(std::min<size_t>(rest.size(), params.getLimit()));
    for (unsigned index = 0; index < entries.size(); ++index) {
      fill_entry(entries[index], rest[index]);
    }
    context.getResults().setNextCursor(rest.size() > entries.size() ? from.cursor(entries.size()) : "");
  }

  Async<void> read_file(ReadFileContext context) {
    allow_cancellation(context);
    const auto params = context.getParams();
    const std::string path = path_in_repository(params.getPath());
    const Revision revision = co_await resolve(params.getRevision());
    auto sending =
        stream(about_path({"cat-file", "blob"}, revision.commit, path, "file"), params.getContent());
    co_await kj::mv(sending);
  }

  Async<void> compare(DiffContext context) {
    allow_cancellation(context);
    const auto params = context.getParams();
    const Revision revision = co_await resolve(params.getRevision());
    if (revision.commit.empty()) {
      fail(ErrorCode::NOT_FOUND, "the repository has no commit yet");
    }
    Git::Call listing =
        call({"diff-tree", "-r", "--find-renames", "--no-commit-id", "--root", "--diff-merges=first-parent"});
    if (params.getBase().size() > 0) {
      const Revision base = co_await resolve(params.getBase());
      listing.arguments.push_back(base.commit);
    }
    listing.arguments.push_back(revision.commit);
    Git::Call patching = listing;
    listing.arguments.insert(listing.arguments.begin() + 1, {"-z", "--name-status"});
    patching.arguments.insert(patching.arguments.begin() + 1, {"--patch", "--binary"});

    auto asking = repositories_.git().ask(std::move(listing));
    const std::string listed = co_await kj::mv(asking);
    const auto changes = parse_changes(listed);
    fill_structs(context.getResults().initFiles(changes.size()), changes);
    if (params.hasPatch()) {
      auto sending = stream(std::move(patching), params.getPatch());
      co_await kj::mv(sending);
    }
  }

  [[nodiscard]] RepositoryInfo now() const { return RepositoryInfo(catalog_.repository(id_)->getInfo()); }
  [[nodiscard]] Git::Call call(std::vector<std::string> arguments) const {
    return repositories_.call(now(), std::move(arguments));
  }
  kj::Promise<Revision> resolve(capnp::Text::Reader revision) {
    return repositories_.resolve(now(), revision);
  }

  [[nodiscard]] Git::Call about_path(std::vector<std::string> arguments, const std::string& commit,
                                     const std::string& path, const char* noun) const {
    arguments.push_back(concat(commit, ":", path));
    Git::Call about = call(std::move(arguments));
    about.failure = {ErrorCode::FILE_NOT_FOUND,
                     concat("the repository has no ", noun, " '", printable(path), "' at that revision")};
    if (commit.empty()) {
      fail(about.failure.code, about.failure.message);
    }
    return about;
  }

  template <typename Params>
  kj::Promise<Position> find_position(Params params) {
    require_valid_page_size(params.getLimit());
    std::string_view rest = view(params.getCursor());
    if (rest.empty()) {
      return resolve(params.getRevision()).then([](const Revision& revision) {
        return Position{revision.commit};
      });
    }
    Position position{std::string(take_field(rest, '.'))};
    position.offset = to_number<uint32_t>(rest);
    if (!is_object_id(position.commit) || position.cursor(0) != view(params.getCursor())) {
      fail_for_cursor(view(params.getCursor()));
    }
    return position;
  }

  Async<void> stream(Git::Call producer, api::ByteSink::Client sink) {
    auto running = repositories_.git().run(
        std::move(producer), nullptr, [&sink](kj::AsyncInputStream& output) { return pump(output, sink); });
    co_await kj::mv(running);
    auto ending = end_sink(sink);
    co_await kj::mv(ending);
  }

  const storage::Catalog& catalog_;
  Repositories& repositories_;
  RepositoryId id_;
};

}  // namespace

api::Repository::Client serve_repository(const storage::Catalog& catalog, Repositories& repositories,
                                         RepositoryId id) {
  return kj::heap<RepositoryServer>(catalog, repositories, std::move(id));
}

}  // namespace ramet
