#include "ramet/storage/catalog/catalog.h"
#include "ramet/storage/catalog/changes/caches.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/changes/vms.h"
#include "ramet/storage/catalog/keys.h"
#include "ramet/storage/catalog/record_codec.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using storage::Catalog;
using storage::Durability;
using storage::Transaction;

struct Store {
  Catalog open() const { return Catalog(directory.path()); }

  TemporaryDirectory directory;
};

storage::LayerRecord layer(const char* id, const char* parent, const char* file) {
  return storage::LayerRecord::build([&](auto root) {
    root.setId(id);
    root.setParent(parent);
    root.setFile(file);
    root.setStoredBytes(100);
  });
}

storage::VmRecord vm(const char* id, const char* parent, const char* disk) {
  return storage::VmRecord::build([&](auto root) {
    root.setId(id);
    if (parent != nullptr) {
      root.setParent(parent);
    }
    root.setTree("tree-1");
    root.setDisk(disk);
  });
}

void add_family(Catalog& catalog) {
  std::ignore = catalog.files().create(FileId(std::string("file-1")));
  std::ignore = catalog.files().create(FileId(std::string("file-2")));
  catalog.commit(Durability::kSynced, [](Transaction& transaction) {
    storage::put_layer(transaction, layer("layer-1", "", "file-1"));
    storage::put_layer(transaction, layer("layer-2", "layer-1", "file-2"));
    storage::add_vm(transaction, vm("vm-1", nullptr, "layer-1"), {});
    storage::add_vm(transaction, vm("vm-2", "vm-1", "layer-2"), {});
  });
}

void remove(Catalog& catalog, const std::string& id) {
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    storage::delete_vm(transaction, VmId(id), api::Cause::REQUEST);
  });
}

TEST_CASE("A fork keeps its ancestors' layers, and the last VM frees them all") {
  const Store store;
  Catalog catalog = store.open();
  add_family(catalog);
  const TreeId tree(std::string("tree-1"));

  remove(catalog, "vm-1");
  CHECK(catalog.chain("layer-2").size() == 2);
  CHECK(catalog.stored_bytes() == 200);
  CHECK(catalog.files().list().size() == 2);
  CHECK(catalog.members(tree, "", 10).size() == 2);

  remove(catalog, "vm-2");
  CHECK(catalog.files().list().empty());
  CHECK(catalog.members(tree, "", 10).empty());
  CHECK(!catalog.find_layer(LayerId(std::string("layer-1"))));
  CHECK(catalog.stored_bytes() == 0);
}

TEST_CASE("A view's files stay for as long as it does") {
  const Store store;
  Catalog catalog = store.open();
  add_family(catalog);
  {
    const Catalog::View before(catalog);
    remove(catalog, "vm-2");
    CHECK(before.chain("layer-2").size() == 2);
    CHECK(catalog.files().list().size() == 2);
  }
  CHECK(catalog.files().list().size() == 1);
}

TEST_CASE("Layers whose catalog is gone are not taken for garbage") {
  const Store store;
  {
    Catalog catalog = store.open();
    add_family(catalog);
  }
  fs::remove_all(store.directory / "catalog");
  CHECK(failure_of([&] { store.open(); }).message == containing("is missing or empty"));
  CHECK(!fs::is_empty(store.directory / "files"));
}

TEST_CASE("Damage to the catalog's log is not taken for its end") {
  const Store store;
  {
    Catalog catalog = store.open();
    add_family(catalog);
  }
  for (const auto& entry : fs::directory_iterator(store.directory / "catalog")) {
    if (entry.path().extension() == ".log") {
      File::open(entry.path(), O_WRONLY)
          .write_at(entry.file_size() / 2, bytes_of(std::string_view("damage")));
    }
  }
  CHECK(failure_of([&] { store.open(); }).message == containing("its latest changes are lost"));
}

TEST_CASE("Only the latest events are kept") {
  const Store store;
  {
    Catalog catalog = store.open();
    add_family(catalog);
  }
  {
    storage::Database database(store.directory / "catalog");
    storage::Database::Batch batch(database);
    batch.put(storage::keys::kLastEvent, storage::encode(Message<records::Count>::build(
                                             [](auto root) { root.setCount(storage::kKeptEvents); })));
    batch.commit(Durability::kSynced);
  }
  Catalog catalog = store.open();
  remove(catalog, "vm-2");
  CHECK(!catalog.find_event(1));
  CHECK(catalog.find_event(2));
  CHECK((*catalog.find_event(storage::kKeptEvents + 1))->getKind() == api::Event::Kind::VM_DELETED);
}

TEST_CASE("A commit that fails changes nothing, and the others survive a restart") {
  const Store store;
  std::string node_id;
  {
    Catalog catalog = store.open();
    node_id = catalog.node_id();
    add_family(catalog);
    const Failure failure = failure_of([&] {
      catalog.commit(Durability::kSynced, [](Transaction& transaction) {
        storage::delete_vm(transaction, VmId(std::string("vm-2")), api::Cause::REQUEST);
        storage::delete_vm(transaction, VmId(std::string("vm-9")), api::Cause::REQUEST);
      });
    });
    CHECK(failure.code == ErrorCode::NOT_FOUND);
  }
  const Catalog catalog = store.open();
  CHECK(catalog.node_id() == node_id);
  CHECK(catalog.vms("", "", 10).size() == 2);
  CHECK(catalog.files().list().size() == 2);
}

TEST_CASE("A record of a later format, or a damaged one, is refused by name") {
  const Store store;
  const bool damaged = GENERATE(false, true);
  {
    storage::Database database(store.directory / "catalog");
    storage::Database::Batch batch(database);
    batch.put("vm/vm-1", std::string(damaged ? "\1" : "\2") + std::string(3, 0) + "not a message at all");
    batch.commit(Durability::kSynced);
  }
  const Failure failure = failure_of([&] { std::ignore = store.open().vm(VmId(std::string("vm-1"))); });
  CHECK(failure.code == (damaged ? ErrorCode::CORRUPT : ErrorCode::INCOMPATIBLE));
  CHECK(failure.message == containing("vm/vm-1"));
}

TEST_CASE("A result is kept for its lifetime, and then forgotten") {
  const Store store;
  Catalog catalog = store.open();
  const auto put = [&](const char* key, std::chrono::nanoseconds now) {
    catalog.commit(Durability::kDeferred, [&](Transaction& transaction) {
      storage::put_result(transaction,
                          Message<records::IdempotentResult>::build([&](auto root) { root.setKey(key); }),
                          now.count());
    });
  };
  put("old", std::chrono::hours(0));
  put("newer", std::chrono::hours(23));
  CHECK(catalog.find_result(kDefaultTenant, "old").has_value());
  put("newest", std::chrono::hours(25));
  CHECK(!catalog.find_result(kDefaultTenant, "old").has_value());
  CHECK(catalog.find_result(kDefaultTenant, "newer").has_value());
}

}  // namespace
}  // namespace ramet::testing
