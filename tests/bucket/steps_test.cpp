// A crash or an error at each request of an upload, a collection and a recovery.
#include "ramet/storage/bucket/attaching.h"
#include "ramet/storage/bucket/layer_cache.h"
#include "ramet/storage/bucket/recovery.h"
#include "ramet/storage/bucket/sender.h"
#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/check.h"
#include "ramet/tests/bucket/memory_store.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using storage::Bucket;
using storage::Catalog;
using storage::Durability;
using storage::Transaction;

constexpr const char* kUrl = "file:///bucket";
constexpr const char* kInMemory = "/dev/shm";

// Each VM's disk has a page for each of its versions. A deleted one has none.
using Versions = std::map<std::string, uint32_t>;
constexpr uint32_t kDeleted = 0;

// What a recovery may find of each VM: what was last acknowledged, or anything later.
using Allowed = std::map<std::string, std::set<uint32_t>>;

std::string page_of(uint32_t version) {
  return random_text(kPageBytes, version);
}

Bucket bucket_over(Objects& objects, const MemoryStore::Gate& gate = nullptr) {
  return {gate ? std::make_shared<MemoryStore>(objects, gate) : std::make_shared<MemoryStore>(objects),
          storage::Key(), 1};
}

// The storage of a node, which does one thing at a time.
class Store {
 public:
  Store(const fs::path& home, Objects& objects, const MemoryStore::Gate& gate = nullptr)
      : catalog_(home),
        bucket_(bucket_over(objects, gate)),
        sender_(catalog_, bucket_, backlog_),
        cache_(catalog_) {
    catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
      transaction.unpin_all();
      if (!storage::attachment_of(transaction)->hasWriter()) {
        storage::change_attachment(
            transaction, [&](auto root) { root.setWriter(storage::new_writer_name(catalog_.node_id())); });
      }
    });
    catalog_.listen(
        {nullptr, nullptr, nullptr, nullptr, [this](const auto& subjects) { backlog_.add(subjects); }});
    backlog_.add(storage::all_subjects(catalog_));
  }

  // Adds a layer to the VM's disk. A new VM begins with the disk of its `parent`, if it has one.
  void write(const std::string& vm, uint32_t version, const std::string& parent = "") {
    const storage::NewFile file(catalog_);
    storage::Layer layer = storage::Layer::create("top", file.create());
    layer.write(version, bytes_of(std::string_view(page_of(version))));
    layer.seal_and_sync();
    catalog_.commit(Durability::kSynced, [&](Transaction& transaction) {
      const auto old = transaction.find_vm(VmId(parent.empty() ? vm : parent)).value_or(storage::VmRecord());
      const auto record = old.with([&](auto root) {
        root.setId(vm);
        root.setTree("tree-a");
        root.setState(api::VmState::STOPPED);
        root.getGuest().setKernel(catalog_.files().import_content("kernel").str());
        root.setDisk(
            storage::add_sealed_layer(transaction, catalog_.files(), file.id(), view(old->getDisk())));
      });
      transaction.find_vm(VmId(vm)) ? storage::update_vm(transaction, record)
                                    : storage::add_vm(transaction, record, {});
    });
  }

  void remove(const std::string& vm) {
    catalog_.commit(Durability::kSynced,
                    [&](auto& transaction) { storage::delete_vm(transaction, VmId(vm), {}); });
  }

  void merge(const std::string& vm) {
    storage::merge_near(catalog_, LayerId(catalog_.vm(VmId(vm))->getDisk()), no_limit);
  }

  void drop_all() {
    cache_.drop(bucket_, UINT64_MAX, [] { return std::vector<VmId>(); });
  }

  void sync() {
    storage::attach(catalog_, bucket_, kUrl, false);
    const bool has_own_log = storage::has_own_log(catalog_, bucket_);
    REQUIRE(has_own_log);
    while (sender_.send_some()) {
    }
    REQUIRE(backlog_.summary().subjects == 0);
  }

  void collect() { sender_.collect(); }
  void sweep() { sender_.sweep(); }

  // Fetches every VM, and checks its pages.
  Versions versions() {
    Versions found;
    for (const storage::VmRecord& vm : catalog_.vms("", "", SIZE_MAX)) {
      cache_.fetch(bucket_, {vm->getDisk()}, no_limit);
      const storage::LayerStack disk = stack_of(open_chain(Catalog::View(catalog_), view(vm->getDisk())));
      disk.copy_out([&](uint32_t first_page, uint32_t page_count, Bytes pages) {
        for (uint32_t index = 0; index < page_count; ++index) {
          REQUIRE((view(pages.subspan(index * kPageBytes, kPageBytes)) == page_of(first_page + index)));
          found[vm->getId()] = first_page + index;
        }
      });
    }
    REQUIRE(storage::check_store(catalog_)->getProblemCount() == 0);
    return found;
  }

 private:
  static std::shared_ptr<void> no_limit(uint64_t /*bytes*/) { return nullptr; }

  Catalog catalog_;
  Bucket bucket_;
  storage::Backlog backlog_;
  storage::Sender sender_;
  storage::LayerCache cache_;
};

// `insist` repeats a step that reaches the bucket until it succeeds.
using Insist = std::function<void(const std::function<void()>&)>;

void live(Store& store, Allowed& allowed, const Insist& insist) {
  Versions now;
  const auto write = [&](const std::string& vm, uint32_t version, const std::string& parent = "") {
    allowed.try_emplace(vm, std::set{kDeleted}).first->second.insert(now[vm] = version);
    store.write(vm, version, parent);
  };
  const auto remove = [&](const std::string& vm) {
    allowed[vm].insert(now[vm] = kDeleted);
    store.remove(vm);
  };
  const auto sync = [&] {
    insist([&] { store.sync(); });
    for (const auto& [vm, version] : now) {
      allowed[vm] = {version};
    }
  };
  write("vm-a", 1);
  sync();
  write("vm-a", 2);
  sync();
  store.merge("vm-a");
  write("vm-b", 3, "vm-a");
  write("vm-c", 4);
  sync();
  insist([&] { store.drop_all(); });
  remove("vm-a");
  remove("vm-c");
  write("vm-b", 5);
  sync();
  insist([&] { store.sweep(); });
  remove("vm-b");
  sync();
  insist([&] { store.collect(); });
  write("vm-d", 6);
  sync();
}

void check_found(const Versions& found, const Allowed& allowed) {
  for (const auto& [vm, versions] : allowed) {
    CAPTURE(vm, found, versions);
    REQUIRE(versions.contains(found.contains(vm) ? found.at(vm) : kDeleted));
  }
}

void check_emptying(Store& store, const Objects& objects) {
  for (const auto& each : store.versions()) {
    store.remove(each.first);
  }
  store.sync();
  store.sweep();
  Words names;
  std::ranges::transform(objects, std::back_inserter(names), [](const auto& each) { return each.first; });
  REQUIRE(names == Words{storage::kMarkerName});
}

void recover_into(const fs::path& home, Objects& objects, const MemoryStore::Gate& gate = nullptr) {
  Bucket bucket = bucket_over(objects, gate);
  storage::recover(home, kUrl, bucket, storage::refuse_damage);
}

void check_recovery(const fs::path& home, Objects objects, const Allowed& allowed) {
  if (!objects.contains(storage::kMarkerName)) {
    check_found({}, allowed);
    return;
  }
  recover_into(home, objects);
  Store store(home, objects);
  check_found(store.versions(), allowed);
  check_emptying(store, objects);
}

// The files that a crash at this instant would leave.
void copy_home(const fs::path& from, const fs::path& to) {
  for (const auto& entry : fs::recursive_directory_iterator(from)) {
    const fs::path target = to / entry.path().lexically_relative(from);
    if (entry.path().filename() != "RESERVE") {
      entry.is_directory() ? fs::create_directory(target) : fs::copy_file(entry.path(), target);
    }
  }
}

// Has `check` look at what is left just before and just after each change to the bucket.
MemoryStore::Gate crashing(const fs::path& home, size_t& crashes,
                           const std::function<void(const fs::path&)>& check) {
  return [home, check, &crashes](const std::function<void()>& effect, bool is_change) {
    const auto crash = [&] {
      CAPTURE(++crashes);
      const TemporaryDirectory left(kInMemory);
      copy_home(home, left.path());
      check(left.path());
    };
    if (is_change) {
      crash();
    }
    effect();
    if (is_change) {
      crash();
    }
  };
}

enum class Fault { kNoEffect, kLostAnswer, kLateEffect };

// Fails one request. A late effect comes with finish().
struct Failing {
  [[nodiscard]] MemoryStore::Gate gate() {
    return [this](const std::function<void()>& effect, bool is_change) {
      if (requests++ != step) {
        effect();
        return;
      }
      if (fault == Fault::kLostAnswer) {
        effect();
      } else if (fault == Fault::kLateEffect && is_change) {
        late = effect;
      }
      fail(ErrorCode::UNAVAILABLE, "injected");
    };
  }

  static void insist(const std::function<void()>& work) {
    try {
      work();
    } catch (const kj::Exception& exception) {
      REQUIRE(to_failure(exception).message == "injected");
      work();
    }
  }

  // Returns whether there was such a request.
  [[nodiscard]] bool finish() {
    late();
    return std::exchange(requests, step + 1) > step;
  }

  Fault fault;
  size_t step;
  size_t requests = 0;
  std::function<void()> late = [] {};
};

TEST_CASE("A crash at any step of an upload or a collection loses nothing that was acknowledged") {
  const TemporaryDirectory home(kInMemory);
  Objects objects;
  Allowed allowed;
  size_t crashes = 0;
  Store store(home.path(), objects, crashing(home.path(), crashes, [&](const fs::path& left) {
                check_recovery(TemporaryDirectory(kInMemory).path(), objects, allowed);

                Objects continued = objects;
                Store restarted(left, continued);
                restarted.sync();
                Allowed all = allowed;
                const Versions local = restarted.versions();
                for (auto& [vm, versions] : all) {
                  versions = {local.contains(vm) ? local.at(vm) : kDeleted};
                }
                check_recovery(TemporaryDirectory(kInMemory).path(), continued, all);
                check_emptying(restarted, continued);
              }));
  live(store, allowed, [](const auto& step) { step(); });
  CHECK(crashes > 100);
}

TEST_CASE(
    "An error at any step of an upload or a collection loses nothing, whenever its request takes effect") {
  const Fault fault = GENERATE(Fault::kNoEffect, Fault::kLostAnswer, Fault::kLateEffect);
  size_t step = 0;
  for (bool has_failed = true; has_failed; ++step) {
    CAPTURE(fault, step);
    const TemporaryDirectory home(kInMemory);
    Objects objects;
    Allowed allowed;
    Failing failing{fault, step};
    Store store(home.path(), objects, failing.gate());
    live(store, allowed, Failing::insist);
    has_failed = failing.finish();
    check_recovery(TemporaryDirectory(kInMemory).path(), objects, allowed);
    check_emptying(store, objects);
  }
  CHECK(step > 100);
}

struct Lost {
  Lost() {
    const TemporaryDirectory home(kInMemory);
    Store store(home.path(), original);
    store.write("vm-a", 1);
    store.sync();
    store.write("vm-b", 2, "vm-a");
    store.write("vm-c", 3);
    store.sync();
    store.remove("vm-c");
    store.sync();
  }

  Objects original;
  Allowed allowed = {{"vm-a", {1}}, {"vm-b", {2}}, {"vm-c", {kDeleted}}};
};

TEST_CASE_METHOD(Lost, "A recovery that crashes at any step can be finished, or begun anew elsewhere") {
  const TemporaryDirectory home(kInMemory);
  size_t crashes = 0;
  const auto gate = crashing(home.path(), crashes, [&](const fs::path& left) {
    check_recovery(left, original, allowed);
    check_recovery(TemporaryDirectory(kInMemory).path(), original, allowed);
  });
  recover_into(home.path(), original, gate);
  Store(home.path(), original, gate).sweep();
  CHECK(crashes > 20);
}

TEST_CASE_METHOD(Lost, "A recovery that meets an error at any step can be repeated") {
  const Fault fault = GENERATE(Fault::kNoEffect, Fault::kLostAnswer, Fault::kLateEffect);
  size_t step = 0;
  for (bool has_failed = true; has_failed; ++step) {
    CAPTURE(fault, step);
    const TemporaryDirectory home(kInMemory);
    Objects objects = original;
    Failing failing{fault, step};
    Failing::insist([&] { recover_into(home.path(), objects, failing.gate()); });
    has_failed = failing.finish();
    check_recovery(TemporaryDirectory(kInMemory).path(), objects, allowed);
    check_recovery(home.path(), objects, allowed);
  }
  CHECK(step > 20);
}

TEST_CASE("A log stays short however often its entries change") {
  const TemporaryDirectory home(kInMemory);
  Objects objects;
  Store store(home.path(), objects);
  for (uint32_t version = 1; version <= 300; ++version) {
    store.write("vm-a", version);
    store.sync();
    store.merge("vm-a");
  }
  store.sync();
  store.collect();
  CHECK(objects.size() < 200);
  check_recovery(TemporaryDirectory(kInMemory).path(), objects, {{"vm-a", {300}}});
}

}  // namespace
}  // namespace ramet::testing
