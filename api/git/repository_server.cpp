#include "ramet/api/git/repository_server.h"

#include <kj/encoding.h>

#include <charconv>

#include "ramet/actors/rules/paging.h"
#include "ramet/schema/rpc/byte_streams.h"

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

// How many of the first items fit on a page.
template <typename Items, typename SizeOf>
size_t count_on_page(const Items& items, uint32_t limit, SizeOf size_of) {
  PageBudget budget(limit);
  auto item = items.begin();
  for (; item != items.end() && !budget.is_spent(); ++item) {
    budget.add_bytes(size_of(*item));
  }
  return std::distance(items.begin(), item);
}

// Where a list goes on. Its cursor is "COMMIT.OFFSET".
struct Position {
  std::string commit;
  uint32_t offset = 0;

  [[nodiscard]] std::string cursor(size_t further) const { return concat(commit, ".", offset + further); }
};

Position parse_position(std::string_view cursor) {
  std::string_view rest = cursor;
  Position position{std::string(take_field(rest, '.'))};
  position.offset = to_number<uint32_t>(rest);
  if (!is_object_id(position.commit) || position.cursor(0) != cursor) {
    fail_for_cursor(cursor);
  }
  return position;
}

constexpr const char* kCommitFormat = "--format=%H%x00%P%x00%an%x00%ae%x00%at%x00%cn%x00%ce%x00%ct%x00%B";
constexpr size_t kCommitFields = 9;
constexpr size_t kMaxCommitFieldBytes = 32 * kKiB;  // But for the message.

// An answer without pages has to fit into a message.
constexpr size_t kMaxUnpagedBytes = api::MAX_MESSAGE_BYTES - 64 * kKiB;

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

Message<api::Commit> commit_of(const std::vector<std::string>& fields) {
  return Message<api::Commit>::build(
      [&](auto root) { fill_commit(root, std::vector<std::string_view>(fields.begin(), fields.end())); });
}

// Reads git's list of commits until a page is full, and keeps no more of a field than a message may have.
Async<void> read_commits(kj::AsyncInputStream& log, uint32_t limit,
                         std::vector<Message<api::Commit>>& commits, kj::PromiseFulfiller<void>& has_more) {
  PageBudget budget(limit);
  std::vector<std::string> fields(1);
  std::vector<char> buffer(64 * kKiB);
  while (const size_t size = co_await log.tryRead(buffer.data(), 1, buffer.size())) {
    for (const char byte : std::string_view(buffer.data(), size)) {
      if (budget.is_spent()) {
        has_more.fulfill();
        co_await kj::Promise<void>(kj::NEVER_DONE);
      }
      if (byte != '\0') {
        const size_t most =
            fields.size() == kCommitFields ? api::MAX_COMMIT_MESSAGE_BYTES : kMaxCommitFieldBytes;
        fields.back().append(fields.back().size() < most ? 1 : 0, byte);
      } else if (fields.size() < kCommitFields) {
        fields.emplace_back();
      } else {
        commits.push_back(commit_of(std::exchange(fields, std::vector<std::string>(1))));
        budget.add(*commits.back());
      }
    }
  }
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

// One file in git's list of changes.
struct Change {
  std::string_view status;
  std::string_view old_path;
  std::string_view path;

  static Change take(std::string_view& listed) {
    Change change;
    change.status = take_field(listed, '\0');
    change.old_path = change.status.starts_with('R') ? take_field(listed, '\0') : "";
    change.path = take_field(listed, '\0');
    return change;
  }

  [[nodiscard]] Message<api::ChangedFile> describe() const {
    using Kind = api::ChangedFile::Kind;
    return Message<api::ChangedFile>::build([&](auto root) {
      root.setPath(std::string(path));
      if (status.starts_with('R')) {
        root.setKind(Kind::RENAMED);
        root.setOldPath(std::string(old_path));
      } else if (status == "A" || status == "D") {
        root.setKind(status == "A" ? Kind::ADDED : Kind::REMOVED);
      }
    });
  }
};

// What a diff compares, and where its list of files goes on. Its cursor is "BASE.COMMIT.OFFSET".
struct Comparison {
  std::string base;  // Empty: the commit's first parent.
  Position position;
};

// A limit of 0 is for all of them.
void fill_changes(api::Repository::DiffResults::Builder results, std::string_view listed,
                  const Comparison& from, uint32_t limit) {
  for (uint32_t skipped = 0; skipped < from.position.offset && !listed.empty(); ++skipped) {
    Change::take(listed);
  }
  std::vector<Message<api::ChangedFile>> changes;
  size_t bytes = 0;
  for (PageBudget budget(limit); !listed.empty() && (limit == 0 || !budget.is_spent());) {
    budget.add(*changes.emplace_back(Change::take(listed).describe()));
    bytes += changes.back()->totalSize().wordCount * sizeof(capnp::word);
    if (bytes > kMaxUnpagedBytes) {
      fail(ErrorCode::NO_CAPACITY,
           "the diff has too many files for one answer; give a limit, to get them in pages");
    }
  }
  fill_structs(results.initFiles(changes.size()), changes);
  results.setNextCursor(listed.empty() ? "" : concat(from.base, ".", from.position.cursor(changes.size())));
}

class RepositoryServer final : public CancellableServer<api::Repository> {
 public:
  RepositoryServer(const storage::Catalog& catalog, Repositories& repositories, RepositoryId id)
      : catalog_(catalog), repositories_(repositories), id_(std::move(id)) {}

 private:
  kj::Promise<void> info(InfoContext context) override {
    context.getResults().setInfo(*repositories_.with_url(*now()));
    return kj::READY_NOW;
  }

  kj::Promise<void> delete_(DeleteContext /*context*/) override { return repositories_.remove(id_); }

  kj::Promise<void> listBranches(ListBranchesContext context) override {
    const uint32_t limit = context.getParams().getLimit();
    require_valid_page_size(limit);
    std::ignore = now();
    const storage::Refs refs =
        catalog_.refs(id_, kBranches, view(context.getParams().getCursor()), limit + 1);
    auto ref = refs.begin();
    for (auto branch : context.getResults().initBranches(
             count_on_page(refs, limit, [](const auto& each) { return each.first.size(); }))) {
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

  kj::Promise<void> listOverwritten(ListOverwrittenContext context) override {
    std::ignore = now();
    const auto page = list_overwritten(catalog_, id_, view(context.getParams().getCursor()),
                                       context.getParams().getLimit());
    fill_structs(context.getResults().initRefs(page.records.size()), page.records);
    context.getResults().setNextCursor(page.next_cursor);
    return kj::READY_NOW;
  }

  kj::Promise<void> restore(RestoreContext context) override {
    const RepositoryInfo repository = now();
    const OverwrittenRef ref = find_overwritten(catalog_, id_, view(context.getParams().getId()));
    context.getResults().setRef(*ref);
    return repositories_.restore(repository, ref);
  }

  kj::Promise<void> sync(SyncContext /*context*/) override { return repositories_.sync(id_); }

  Async<void> list_commits(ListCommitsContext context) {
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
    std::vector<Message<api::Commit>> commits;
    auto more = kj::newPromiseAndFulfiller<void>();
    auto reading = repositories_.git().run(
        std::move(logging), nullptr, [&](kj::AsyncInputStream& log) -> kj::Promise<void> {
          return read_commits(log, params.getLimit(), commits, *more.fulfiller);
        });
    auto listing = reading.then([] { return false; }).exclusiveJoin(more.promise.then([] { return true; }));
    const bool has_more = co_await kj::mv(listing);
    fill_structs(context.getResults().initCommits(commits.size()), commits);
    context.getResults().setNextCursor(has_more ? from.cursor(commits.size()) : "");
  }

  Async<void> list_tree(ListTreeContext context) {
    const auto params = context.getParams();
    const std::string path = path_in_repository(params.getPath());
    const Position from = co_await find_position(params);
    if (from.commit.empty() && path.empty()) {
      co_return;
    }
    auto asking =
        repositories_.git().ask_once(about_path({"ls-tree", "-z", "--long"}, from.commit, path, "directory"));
    const Git::Answer listed = co_await kj::mv(asking);
    const auto lines = fields_of(*listed, '\0');
    const auto rest = std::span(lines).subspan(std::min<size_t>(from.offset, lines.size()));
    auto entries =
        context.getResults().initEntries(count_on_page(rest, params.getLimit(), std::ranges::size));
    for (unsigned index = 0; index < entries.size(); ++index) {
      fill_entry(entries[index], rest[index]);
    }
    context.getResults().setNextCursor(rest.size() > entries.size() ? from.cursor(entries.size()) : "");
  }

  Async<void> read_file(ReadFileContext context) {
    const auto params = context.getParams();
    const std::string path = path_in_repository(params.getPath());
    const Revision revision = co_await resolve(params.getRevision());
    auto sending =
        stream(about_path({"cat-file", "blob"}, revision.commit, path, "file"), params.getContent());
    co_await kj::mv(sending);
  }

  Async<void> compare(DiffContext context) {
    const auto params = context.getParams();
    if (params.getLimit() != 0) {
      require_valid_page_size(params.getLimit());
    }
    const Comparison compared = co_await find_comparison(params);
    Git::Call listing =
        call({"diff-tree", "-r", "--find-renames", "--no-commit-id", "--root", "--diff-merges=first-parent"});
    if (!compared.base.empty()) {
      listing.arguments.push_back(compared.base);
    }
    listing.arguments.push_back(compared.position.commit);
    Git::Call patching = listing;
    listing.arguments.insert(listing.arguments.begin() + 1, {"-z", "--name-status"});
    patching.arguments.insert(patching.arguments.begin() + 1, {"--patch", "--binary"});

    auto asking = repositories_.git().ask_once(std::move(listing));
    const Git::Answer listed = co_await kj::mv(asking);
    fill_changes(context.getResults(), *listed, compared, params.getLimit());
    if (params.hasPatch()) {
      auto sending = stream(std::move(patching), params.getPatch());
      co_await kj::mv(sending);
    }
  }

  Async<Comparison> find_comparison(DiffParams::Reader params) {
    Comparison compared;
    if (std::string_view rest = view(params.getCursor()); !rest.empty()) {
      compared.base = take_field(rest, '.');
      if (!compared.base.empty() && !is_object_id(compared.base)) {
        fail_for_cursor(view(params.getCursor()));
      }
      compared.position = parse_position(rest);
      co_return compared;
    }
    // No ref's name has two dots in a row.
    constexpr std::string_view kSinceParting = "...";
    const std::string range = params.getRevision();
    const size_t dots = range.find(kSinceParting);
    const bool is_range = dots != std::string::npos;
    if (is_range && params.getBase().size() > 0) {
      fail(ErrorCode::INVALID_ARGUMENT, "'", printable(range), "' has its base already");
    }
    const std::string revision = is_range ? range.substr(dots + kSinceParting.size()) : range;
    const std::string base = is_range ? range.substr(0, dots) : std::string(params.getBase());
    const Revision last = co_await resolve(revision);
    if (last.commit.empty()) {
      fail(ErrorCode::NOT_FOUND, "the repository has no commit yet");
    }
    compared.position.commit = last.commit;
    if (is_range || !base.empty()) {
      const Revision first = co_await resolve(base);
      compared.base = first.commit;
    }
    if (is_range) {
      Git::Call finding = call({"merge-base", compared.base, last.commit});
      finding.failure = {ErrorCode::NOT_FOUND,
                         concat("the two sides of '", printable(range), "' have no commit in common")};
      auto asking = repositories_.git().ask_once(std::move(finding));
      const Git::Answer common = co_await kj::mv(asking);
      compared.base = common->substr(0, common->find('\n'));
    }
    co_return compared;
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
    if (params.getCursor().size() == 0) {
      return resolve(params.getRevision()).then([](const Revision& revision) {
        return Position{revision.commit};
      });
    }
    return parse_position(view(params.getCursor()));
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
