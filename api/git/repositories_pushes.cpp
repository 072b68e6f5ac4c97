// How the refs of a hosted repository change, by a push or a restoration, and how the catalog learns of it.

#include <algorithm>
#include <iomanip>

#include "ramet/api/git/repositories.h"
#include "ramet/storage/catalog/changes/repositories.h"
#include "ramet/storage/catalog/git_refs.h"

namespace ramet {
namespace {

using storage::Transaction;

constexpr int kLengthDigits = 4;  // Of a line of git's protocol.
constexpr auto kSettlePause = 10 * kj::SECONDS;

// git can refuse to rewind only all the branches of a push, so it is told to when the default one is among
// them.
void guard_default_branch(Git::Call& receiving, const std::vector<RefCommand>& commands,
                          std::string_view branch) {
  receiving.settings.emplace_back("receive.denyDeleteCurrent", "refuse");
  if (std::ranges::count(commands, concat(kBranches, branch), &RefCommand::name) > 0) {
    receiving.settings.emplace_back("receive.denyNonFastForwards", "true");
  }
}

// Repacking needs room for a second copy.
bool has_room_to_repack(const DiskSpace& disk, const RepositoryInfo& repository) {
  return disk.room_bytes() >= 2 * repository->getStoredBytes();
}

// git's report comes in bands, and the second is shown to its user.
bool has_bands(std::string_view report) {
  return report.size() > kLengthDigits && (report[kLengthDigits] == '\1' || report[kLengthDigits] == '\2');
}

std::string with_remark(const std::string& report, std::string_view remark) {
  const std::string line = concat("\2ramet: ", remark, "\n");
  return concat(std::hex, std::setfill('0'), std::setw(kLengthDigits), kLengthDigits + line.size(), line,
                report);
}

// git's own advice is to pull, or to change the server's configuration. A client that got it can take more.
std::string with_advice_on_grant(const std::string& report) {
  if (report.find("denying non-fast-forward") == std::string::npos &&
      report.find("refusing to delete the current branch") == std::string::npos) {
    return report;
  }
  return with_remark(
      report,
      "a push that includes the default branch may not delete or rewind it, nor rewind another "
      "branch, unless this VM's grant is REPO:rewrite");
}

struct Feeding {
  std::optional<Failure> refusal;  // Why git got no more of the pack.
  bool is_whole = false;
};

Async<void> feed_push(const std::string& head, kj::AsyncInputStream& pack, kj::AsyncOutputStream& git,
                      IncomingBytes& incoming, Feeding& feeding) {
  co_await git.write(head.data(), head.size());
  std::vector<char> buffer(64 * kKiB);
  while (const size_t size = co_await pack.tryRead(buffer.data(), 1, buffer.size())) {
    try {
      incoming.take(size);
    } catch (...) {
      feeding.refusal = current_failure();
    }
    // So git always sees a pack go beyond its own limit, and never gets the end of one that is refused.
    co_await git.write(buffer.data(), feeding.refusal ? size - 1 : size);
    if (feeding.refusal) {
      co_return;
    }
  }
  feeding.is_whole = true;
}

// A client reads the report only when it has sent all.
Async<void> discard_rest(kj::AsyncInputStream& pack) {
  std::vector<char> buffer(64 * kKiB);
  for (uint64_t left = api::MAX_PACK_BYTES; left > 0;) {
    const size_t size = co_await pack.tryRead(buffer.data(), 1, std::min<uint64_t>(left, buffer.size()));
    left = size == 0 ? 0 : left - size;
  }
}

}  // namespace

Async<std::string> Repositories::receive(RepositoryInfo repository, Push push) {
  Services& services = runtime_.services();
  const std::string tenant = repository->getTenant();
  co_await make_space(tenant);
  auto reading = within<PushCommands>(runtime_.timer(), services.settings.deadlines.git,
                                      "the push's commands did not come", read_push_commands(push.body));
  const PushCommands head = co_await kj::mv(reading);

  Git::Call receiving = writer(
      repository, {"receive-pack", "--stateless-rpc", files_.path_of(RepositoryId(repository->getId()))});
  receiving.protocol = push.protocol;
  receiving.failure = {ErrorCode::INVALID_ARGUMENT, "the push failed: "};
  limit(receiving);
  if (!has_room_to_repack(services.disk, repository)) {
    receiving.settings.emplace_back("receive.autogc", "false");
  }
  if (push.guards_default_branch) {
    guard_default_branch(receiving, head.commands, view(repository->getDefaultBranch()));
  }
  IncomingBytes incoming(services, tenant, "the push");
  Feeding feeding;
  auto running = change_refs(repository, head.commands, std::move(receiving),
                             [&](kj::AsyncOutputStream& git) -> kj::Promise<void> {
                               return feed_push(head.bytes, push.body, git, incoming, feeding);
                             });
  std::string report;
  try {
    report = co_await kj::mv(running);
  } catch (...) {
    feeding.refusal = feeding.refusal.value_or(current_failure());
  }
  const std::optional<Failure>& refusal = feeding.refusal;
  // git would show its user only the status of an error.
  if (refusal && !has_bands(report)) {
    fail(refusal->code, refusal->message);
  }
  if (!feeding.is_whole) {
    auto discarding = within(runtime_.timer(), services.settings.deadlines.git, "the push did not end",
                             kj::Promise<void>(discard_rest(push.body)));
    co_await kj::mv(discarding);
  }
  co_return refusal ? with_remark(report, refusal->message) : with_advice_on_grant(report);
}

Async<void> Repositories::drop_expired(RepositoryInfo repository) {
  if (!has_expired_refs(catalog_, RepositoryId(repository->getId())) ||
      !has_room_to_repack(runtime_.services().disk, repository)) {
    co_return;
  }
  // A push that is under way has younger objects.
  Git::Call collecting = writer(repository, {"gc", "--quiet", "--prune=1.hour.ago"});
  auto running = failure_in(done<std::string>(change_refs(repository, {}, std::move(collecting), nullptr)));
  // If that has failed, as beside another, git's own clearing up does the rest.
  co_await kj::mv(running);
}

Async<void> Repositories::restore(RepositoryInfo repository, OverwrittenRef ref) {
  runtime_.services().disk.require_room_for_record();
  const std::string name = ref->getName();
  const std::string present = storage::find_ref(catalog_, RepositoryId(repository->getId()), name);
  const std::vector<RefCommand> commands(1, RefCommand{name, present, ref->getObject()});
  Git::Call updating = writer(repository, {"update-ref", name, ref->getObject(), present});
  updating.failure = {ErrorCode::WRONG_STATE, concat("cannot restore ", printable(name), ": ")};
  auto running = change_refs(repository, commands, std::move(updating), nullptr);
  co_await kj::mv(running);
}

Async<std::string> Repositories::change_refs(RepositoryInfo repository, std::vector<RefCommand> commands,
                                             Git::Call changing, Git::Feeder feed) {
  const RepositoryId id(repository->getId());
  catalog_.require_no_handover(id.str());
  const auto safekeeping =
      std::make_shared<Safekeeping>(git_, catalog_, id, writer(repository, {}), commands);
  auto settling = afterwards([this, id, safekeeping] {
    return failure_in(safekeeping->release_unneeded())
        .attach(kj::cp(safekeeping))
        .then([this, id](auto&& /*they_stay_kept*/) { return settle(id, 1); });
  });
  auto opening = runtime_.commit([id](Transaction& transaction) {
    const auto opened =
        transaction.repository(id).with([](auto root) { root.setOpenPushes(root.getOpenPushes() + 1); });
    storage::update_repository(transaction, opened, std::nullopt);
  });
  co_await kj::mv(opening);

  co_await safekeeping->keep();
  changing.keepsake = std::move(settling.first);
  auto running = git_.ask(std::move(changing), std::move(feed));
  std::string report = co_await kj::mv(running);
  co_await kj::mv(settling.second);
  co_return report;
}

kj::Promise<void> Repositories::settle(const RepositoryId& id, uint32_t pushes) {
  return settle_now(id, pushes).catch_([this, id, pushes](kj::Exception&& failure) {
    if (catalog_.find_repository(id)) {
      runtime_.services().log->error("a push to {} was not recorded: {}", id.str(),
                                     to_failure(failure).message);
      // Time won't mend a repository that has too many refs.
      if (to_failure(failure).code != ErrorCode::NO_CAPACITY && !catalog_.is_broken()) {
        kj::Timer& timer = runtime_.timer();
        tasks_.add(timer.afterDelay(kSettlePause).then([this, id, pushes] { return settle(id, pushes); }));
      }
    }
    return remove_unless_recorded(id).then(
        [failure]() mutable { return kj::Promise<void>(kj::mv(failure)); });
  });
}

Async<void> Repositories::settle_now(RepositoryId id, uint32_t pushes) {
  while (!settling_.insert(id).second) {
    co_await settled_.wait();
  }
  KJ_DEFER(settling_.erase(id); settled_.notify());
  const RepositoryInfo repository(catalog_.repository(id)->getInfo());
  // The bytes count even if the refs can't be listed.
  std::optional<Stock> stock;
  Failure failure;
  try {
    stock = co_await take_stock(repository);
  } catch (...) {
    failure = current_failure();
  }
  const uint64_t stored_bytes = co_await sync_and_measure(id);
  auto recording = runtime_.commit([id, pushes, stock, stored_bytes](Transaction& transaction) {
    const auto settled = transaction.repository(id).with([&](auto root) {
      root.getInfo().setStoredBytes(stored_bytes);
      if (stock) {
        root.setOpenPushes(root.getOpenPushes() - std::min(pushes, root.getOpenPushes()));
        root.getInfo().setDefaultBranch(stock->default_branch);
      }
    });
    storage::update_repository(transaction, settled, stock ? std::optional(stock->refs) : std::nullopt);
  });
  co_await kj::mv(recording);
  if (!stock) {
    fail(failure.code, failure.message);
  }
}

}  // namespace ramet
