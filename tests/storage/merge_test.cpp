#include "ramet/storage/catalog/merge.h"
#include "ramet/storage/catalog/changes/snapshots.h"
#include "ramet/storage/catalog/check.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using storage::Catalog;
using storage::Durability;
using storage::Transaction;

// A chain that grows, of which pins keep some earlier states.
struct Growing {
  static constexpr uint64_t kPages = 4096;

  void add(const std::function<void(storage::LayerStack&)>& change) {
    const storage::NewFile file(catalog);
    storage::LayerStack stack = open(top);
    stack.push(storage::Layer::create("top", file.create()));
    change(stack);
    stack.seal_and_sync();
    model = read(stack);
    catalog.commit(Durability::kDeferred, [&](Transaction& transaction) {
      const std::string below =
          std::exchange(top, add_sealed_layer(transaction, catalog.files(), file.id(), top));
      transaction.pin(top);
      if (!below.empty()) {
        transaction.unpin(below);
      }
    });
    merge_all();
  }

  void add_pages(uint32_t first_page, uint32_t count, uint64_t seed) {
    add([&](auto& stack) {
      stack.write(first_page, bytes_of(std::string_view(random_text(count * kPageBytes, seed))));
    });
  }

  void keep() {
    catalog.commit(Durability::kDeferred, [&](Transaction& transaction) { transaction.pin(top); });
    kept[top] = storage::checksum(model);
  }

  void merge_all() {
    while (const auto hint = catalog.next_merge_hint()) {
      catalog.commit(Durability::kDeferred,
                     [&](Transaction& transaction) { storage::drop_merge_hint(transaction, *hint); });
      storage::merge_near(catalog, *hint, [](uint64_t /*bytes*/) { return nullptr; });
    }
  }

  storage::LayerStack open(const std::string& layer) {
    return stack_of(open_chain(Catalog::View(catalog), layer));
  }

  static std::vector<uint8_t> read(const storage::LayerStack& stack) {
    std::vector<uint8_t> bytes(kPages * kPageBytes);
    stack.read(0, bytes);
    return bytes;
  }

  void check_all() {
    CHECK((view(read(open(top))) == view(model)));
    for (const auto& [layer, sum] : kept) {
      CHECK(storage::checksum(read(open(layer))) == sum);
    }
    const auto report = storage::check_store(catalog);
    CHECK(report->getProblemCount() == 0);
    CHECK(report->getStrayFiles() == 0);
  }

  TemporaryDirectory home;
  Catalog catalog{home.path()};
  std::string top;
  std::vector<uint8_t> model;
  std::map<std::string, uint64_t> kept;
};

TEST_CASE_METHOD(Growing, "Merges keep a chain short, and change nothing that anybody reads") {
  const uint64_t seed = GENERATE(1, 2);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  for (int round = 0; round < 60; ++round) {
    const auto count = static_cast<uint32_t>(1 + random() % (round % 10 == 0 ? 2000 : 200));
    const auto first = static_cast<uint32_t>(random() % (kPages - count));
    if (round % 7 == 6) {
      add([&](auto& stack) { stack.write_zeros(first, count); });
    } else {
      add_pages(first, count, random());
    }
    if (round == 20) {
      keep();
    }
    REQUIRE(catalog.chain(top).size() <= 8);
  }
  check_all();
}

TEST_CASE_METHOD(Growing, "A chain of snapshots that are all kept gets no deeper than the limit") {
  for (uint32_t round = 0; round < 2 * storage::kMaxChainDepth; ++round) {
    add_pages(round, 2, round);
    keep();
    REQUIRE(catalog.chain(top).size() <= storage::kMaxChainDepth);
  }
  check_all();
}

TEST_CASE_METHOD(Growing, "Trimmed pages are freed as soon as no snapshot needs them") {
  add_pages(0, 4000, 1);
  keep();
  add([](auto& stack) { stack.write_zeros(100, 3900); });
  CHECK(catalog.stored_bytes() > 15 * kMiB);
  catalog.commit(Durability::kDeferred,
                 [&](Transaction& transaction) { transaction.unpin(kept.begin()->first); });
  kept.clear();
  merge_all();
  CHECK(catalog.stored_bytes() < kMiB);
  check_all();
}

}  // namespace
}  // namespace ramet::testing
