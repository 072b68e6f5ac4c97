#include "ramet/storage/catalog/check.h"

#include <algorithm>
#include <map>

#include "ramet/schema/page_budget.h"
#include "ramet/storage/catalog/changes/bucket.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"
#include "ramet/storage/catalog/repository_files.h"
#include "ramet/storage/layers/layer.h"

namespace ramet::storage {
namespace {

constexpr size_t kMaxProblems = 1000;
constexpr size_t kMaxAffected = 100;

class Checker {
 public:
  Checker(Catalog& catalog, std::stop_token stop)
      : catalog_(catalog), now_(catalog), repositories_(catalog.home()), stop_(std::move(stop)) {}

  Message<api::StoreReport> run() {
    const uint64_t vms = check_all<records::Vm>(keys::kVms, [this](auto record) { check_vm(record); });
    const uint64_t snapshots = check_all<api::SnapshotInfo>(keys::kPublished, [this](auto record) {
      published_.insert(record.getId());
      check_name(record);
    });
    check_all<records::Template>(keys::kTemplates, [](auto /*record*/) {});
    check_all<records::CachedStep>(keys::kCachedSteps, [](auto /*record*/) {});
    check_all<records::PreparedHandover>(keys::kHandovers, [](auto /*record*/) {});
    check_all<records::Entry>(keys::kEntries, [](auto /*record*/) {});
    attempt("", [this] { check_repositories(); });
    check_all<records::Snapshot>(keys::kSnapshots, [this](auto record) { check_snapshot(record); });
    const uint64_t layers =
        check_all<records::Layer>(keys::kLayers, [this](auto record) { check_layer(record); });
    attempt("", [this] { check_counts(); });

    return Message<api::StoreReport>::build([&](auto report) {
      report.setVms(vms);
      report.setSnapshots(snapshots);
      report.setLayers(layers);
      report.setCheckedBytes(checked_bytes_);
      report.setStrayFiles(std::ranges::count_if(now_.files().list(), [this](const FileId& file) {
        return !expected_counts_.contains(file.str());
      }));
      report.setProblemCount(problems_.size());
      const auto listed = first_problems();
      fill_structs(report.initProblems(listed.size()), listed);
    });
  }

 private:
  struct Problem {
    std::string subject;
    std::string description;
  };

  [[nodiscard]] std::vector<Message<api::StoreReport::Problem>> first_problems() const {
    std::vector<Message<api::StoreReport::Problem>> listed;
    for (PageBudget budget(std::min(problems_.size(), kMaxProblems)); !budget.is_spent();) {
      const Problem& problem = problems_[listed.size()];
      const std::set<std::string> affected = users_of(problem.subject);
      listed.push_back(Message<api::StoreReport::Problem>::build([&](auto root) {
        root.setDescription(problem.description);
        fill_texts(root.initAffected(affected.size()), affected);
      }));
      budget.add(*listed.back());
    }
    return listed;
  }

  void attempt(std::string_view subject, const std::function<void()>& check) {
    if (stop_.stop_requested()) {
      fail(ErrorCode::UNAVAILABLE, "the node is stopping");
    }
    try {
      check();
    } catch (...) {
      problems_.push_back({std::string(subject), current_failure().message});
    }
  }

  // Also notes the records' references. Returns how many records there are.
  template <typename Record, typename Check>
  uint64_t check_all(std::string_view prefix, const Check& check) {
    uint64_t count = 0;
    now_.source().scan(prefix, "", [&](std::string_view key, std::string_view value) {
      const std::string_view id = key.substr(prefix.size());
      attempt(id, [&] {
        const auto record = decode<Record>(key, value);
        for (const std::string& target : targets_of(*record)) {
          ++expected_counts_[target];
          holders_.emplace(target, id);
        }
        check(*record);
      });
      ++count;
      return true;
    });
    return count;
  }

  void check_vm(records::Vm::Reader record) {
    counted_bytes_ += record.getUnsalvagedBytes();
    check_guest(record.getGuest());
    if (record.getName().size() > 0 &&
        now_.vm_id(view(record.getTenant()), view(record.getName())).str() != view(record.getId())) {
      fail(ErrorCode::CORRUPT, "the name of ", view(record.getId()), " leads to another VM");
    }
    if (record.getState() == api::VmState::SUSPENDED &&
        !now_.snapshot(SnapshotId(record.getSnapshot()))->getDurable()) {
      fail(ErrorCode::CORRUPT, view(record.getId()), " is suspended, but its memory was never stored");
    }
    for (const auto file : {record.getTopLayer(), record.getNextLayer()}) {
      if (file.size() > 0) {
        std::ignore = now_.files().open(FileId(file));
      }
    }
  }

  void check_name(api::SnapshotInfo::Reader record) const {
    if (record.getName().size() > 0 &&
        now_.snapshot_id(view(record.getTenant()), view(record.getName())).str() != view(record.getId())) {
      fail(ErrorCode::CORRUPT, "the name of ", view(record.getId()), " leads to another snapshot");
    }
  }

  void check_snapshot(records::Snapshot::Reader record) {
    check_guest(record.getGuest());
    if (record.getDurable() && record.getMemory().size() > 0) {
      std::ignore = now_.machine(SnapshotId(record.getId()));
    }
  }

  void check_guest(records::Guest::Reader guest) {
    for (const auto id : {guest.getKernel(), guest.getInitramfs()}) {
      if (id.size() == 0 || !boot_files_.insert(id).second) {
        continue;
      }
      attempt(view(id), [&] { checked_bytes_ += now_.files().read_content(FileId(id)).size(); });
    }
  }

  void check_layer(records::Layer::Reader record) {
    if (is_dropped(record)) {
      if (!std::ranges::all_of(items_of(record.getCopies()),
                               [this](auto copy) { return is_held(now_, copy); })) {
        fail(ErrorCode::CORRUPT, view(record.getId()),
             " is neither on the node's disk nor whole in its bucket");
      }
      return;
    }
    counted_bytes_ += record.getStoredBytes();
    File file = now_.files().open(FileId(record.getFile()));
    // Until it is sealed, a layer has no checksums on disk.
    if (record.getSealed()) {
      checked_bytes_ += file.allocated_bytes();
      Layer::open(record.getFile(), std::move(file)).verify();
    }
  }

  // Their objects are git's to check.
  void check_repositories() {
    now_.for_each_repository([this](const RepositoryRecord& record) {
      const RepositoryId id(record->getInfo().getId());
      counted_bytes_ += record->getInfo().getStoredBytes();
      if (!fs::exists(repositories_.path_of(id) / "HEAD") && catalog_.find_repository(id)) {
        problems_.push_back({id.str(), concat("the files of ", id, " are missing")});
      }
    });
  }

  void check_counts() {
    const auto for_each_count = [this](std::string_view prefix, const auto& visit) {
      now_.source().scan(prefix, "", [&](std::string_view key, std::string_view value) {
        visit(std::string(key.substr(prefix.size())), decode<records::Count>(key, value)->getCount());
        return true;
      });
    };
    for_each_count(keys::kPins,
                   [this](const auto& target, uint64_t count) { expected_counts_[target] += count; });
    auto all_counts = expected_counts_;
    for_each_count(keys::kReferenceCounts,
                   [&](const auto& target, uint64_t /*count*/) { all_counts[target]; });
    for (const auto& [target, expected] : all_counts) {
      attempt(target, [this, &target = target, expected = expected] { check_count(target, expected); });
    }
    if (counted_bytes_ != now_.stored_bytes()) {
      fail(ErrorCode::CORRUPT, "the catalog counts ", now_.stored_bytes(),
           " stored bytes, and its layers and repositories have ", counted_bytes_);
    }
  }

  void check_count(const std::string& target, uint64_t expected) const {
    if (const uint64_t counted = now_.reference_count(target); counted != expected) {
      fail(ErrorCode::CORRUPT, "the catalog counts ", counted, " references to ", printable(target),
           ", and has ", expected);
    }
    if (is_id(SnapshotKind::kPrefix, target)) {
      std::ignore = now_.snapshot(SnapshotId(target));
    } else if (is_id(LayerKind::kPrefix, target)) {
      std::ignore = now_.layer(LayerId(target));
    }
  }

  // The VMs and published snapshots that need something, directly or not.
  [[nodiscard]] std::set<std::string> users_of(const std::string& subject) const {
    std::set<std::string> users;
    std::set<std::string> seen = {subject};
    for (std::vector<std::string> next = {subject}; !next.empty() && users.size() < kMaxAffected;) {
      const std::string id = std::move(next.back());
      next.pop_back();
      if (is_id(VmKind::kPrefix, id) || published_.contains(id)) {
        users.insert(id);
      }
      for (auto [holder, end] = holders_.equal_range(id); holder != end; ++holder) {
        if (seen.insert(holder->second).second) {
          next.push_back(holder->second);
        }
      }
    }
    return users;
  }

  const Catalog& catalog_;
  const Catalog::View now_;
  RepositoryFiles repositories_;
  std::stop_token stop_;
  std::map<std::string, uint64_t> expected_counts_;
  std::multimap<std::string, std::string> holders_;
  std::set<std::string> published_;
  std::set<std::string> boot_files_;
  std::vector<Problem> problems_;
  uint64_t checked_bytes_ = 0;
  uint64_t counted_bytes_ = 0;
};

}  // namespace

Message<api::StoreReport> check_store(Catalog& catalog, const std::stop_token& stop) {
  return Checker(catalog, stop).run();
}

}  // namespace ramet::storage
