#include "ramet/api/git/overwritten.h"

#include <charconv>

#include "ramet/storage/catalog/git_refs.h"

namespace ramet {
namespace {

constexpr std::string_view kRefs = "refs/";
constexpr std::chrono::days kLifetime{30};
constexpr int64_t kNanosPerMilli = 1'000'000;
constexpr size_t kMaxExpiredAtOnce = 10'000;

std::string prefix() {
  return concat(storage::kOwnRefs, "overwritten/");
}

// The ids that sort before this have expired.
std::string oldest_id() {
  return concat((unix_nanos_now() - std::chrono::nanoseconds(kLifetime).count()) / kNanosPerMilli);
}

OverwrittenRef describe(const std::string& id, const std::string& object) {
  int64_t unix_millis = 0;
  std::from_chars(id.data(), id.data() + id.size(), unix_millis);
  return OverwrittenRef::build([&](auto root) {
    root.setId(id);
    root.setName(concat(kRefs, id.substr(id.find('/') + 1)));
    root.setObject(object);
    root.setUnixNanos(unix_millis * kNanosPerMilli);
  });
}

}  // namespace

Page<OverwrittenRef> list_overwritten(const storage::CatalogReader& catalog, const RepositoryId& repository,
                                      std::string_view cursor, uint32_t limit) {
  require_valid_page_size(limit);
  Page<OverwrittenRef> page;
  PageBudget budget(limit);
  for (const auto& [id, object] :
       catalog.refs(repository, prefix(), std::max(std::string(cursor), oldest_id()), limit + 1)) {
    if (budget.is_spent()) {
      page.next_cursor = page.records.back()->getId();
      break;
    }
    budget.add(*page.records.emplace_back(describe(id, object)));
  }
  return page;
}

OverwrittenRef find_overwritten(const storage::CatalogReader& catalog, const RepositoryId& repository,
                                std::string_view id) {
  const std::string object = storage::find_ref(catalog, repository, concat(prefix(), id));
  if (object.empty() || id < oldest_id()) {
    fail(ErrorCode::NOT_FOUND, "no ref that a push has overwritten in the last ", kLifetime.count(),
         " days has the id '", printable(id), "'");
  }
  return describe(std::string(id), object);
}

bool has_expired_refs(const storage::CatalogReader& catalog, const RepositoryId& repository) {
  const storage::Refs oldest = catalog.refs(repository, prefix(), "", 1);
  return !oldest.empty() && oldest.begin()->first < oldest_id();
}

Safekeeping::Safekeeping(Git& git, const storage::CatalogReader& catalog, RepositoryId repository,
                         Git::Call writer, const std::vector<RefCommand>& commands)
    : git_(git),
      catalog_(catalog),
      repository_(std::move(repository)),
      writer_(std::move(writer)),
      push_id_(concat(unix_nanos_now() / kNanosPerMilli, "-", random_hex(3))) {
  for (const RefCommand& command : commands) {
    // git changes a ref only if it has the value that the command names. But a deletion may name none.
    const bool deletes_any = command.before.empty() && command.after.empty();
    const std::string object =
        deletes_any ? storage::find_ref(catalog, repository_, command.name) : command.before;
    if (!object.empty() && command.name.starts_with(kRefs) && !command.name.starts_with(storage::kOwnRefs) &&
        !old_values_.emplace(command.name, object).second) {
      fail(ErrorCode::INVALID_ARGUMENT, "the push names ", printable(command.name), " twice");
    }
  }
}

kj::Promise<void> Safekeeping::keep() {
  std::string orders;
  for (const auto& [name, object] : old_values_) {
    orders += concat("create ", keeper_of(name), '\0', object, '\0');
  }
  if (has_expired_refs(catalog_, repository_)) {
    const std::string oldest = oldest_id();
    for (const auto& entry : catalog_.refs(repository_, prefix(), "", kMaxExpiredAtOnce)) {
      orders += entry.first < oldest ? concat("delete ", prefix(), entry.first, '\0', '\0') : "";
    }
  }
  return update_refs(orders);
}

Async<void> Safekeeping::release_unneeded() {
  std::string orders;
  for (const auto& entry : old_values_) {
    const bool intact = co_await is_intact(entry.first, entry.second);
    orders += intact ? concat("delete ", keeper_of(entry.first), '\0', '\0') : "";
  }
  co_await update_refs(orders);
}

Git::Call Safekeeping::call(std::vector<std::string> arguments) const {
  Git::Call asked = writer_;
  asked.arguments = std::move(arguments);
  return asked;
}

std::string Safekeeping::keeper_of(const std::string& name) const {
  return concat(prefix(), push_id_, "/", name.substr(kRefs.size()));
}

// A branch that has only moved on has lost nothing. In any doubt, the object is kept.
kj::Promise<bool> Safekeeping::is_intact(const std::string& name, const std::string& object) {
  // As a revision, the name of a ref that is gone may still stand for a commit, such as "v1-3-g08b566e".
  return git_.ask(call({"show-ref", "--verify", "--hash", name}))
      .then([=, this](const std::string& line) -> kj::Promise<bool> {
        const std::string now = line.substr(0, line.find('\n'));
        if (now == object || !name.starts_with(kBranches)) {
          return now == object;
        }
        return git_.ask(call({"merge-base", "--is-ancestor", object, now})).then([](auto&& /*nothing*/) {
          return true;
        });
      })
      .catch_([](kj::Exception&& /*it_is_not*/) { return false; });
}

kj::Promise<void> Safekeeping::update_refs(std::string orders) {
  if (orders.empty()) {
    return kj::READY_NOW;
  }
  Git::Call updating = call({"update-ref", "--stdin", "-z"});
  updating.failure = {ErrorCode::INVALID_ARGUMENT,
                      "cannot keep what the push would replace; fetch, and try again: "};
  const auto text = std::make_shared<std::string>(std::move(orders));
  return done(git_.ask(std::move(updating), [text](kj::AsyncOutputStream& git) {
    return git.write(text->data(), text->size()).attach(kj::cp(text));
  }));
}

}  // namespace ramet
