#include "ramet/api/images/root_layer.h"

#include "ramet/storage/catalog/chain.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet {
namespace {

struct Run {
  uint32_t first_page = 0;
  uint32_t page_count = 0;
};

[[noreturn]] void refuse(const char* cause) {
  fail(ErrorCode::GUEST_FAILED, "the VM that unpacked the image sent ", cause);
}

void read_whole(const storage::ByteReader& input, MutableBytes target) {
  while (!target.empty()) {
    const size_t count = input(target);
    if (count == 0) {
      refuse("only a part of it");
    }
    target = target.subspan(count);
  }
}

template <typename Value>
Value read_plain(const storage::ByteReader& input) {
  Value value{};
  read_whole(input, writable_object_bytes(value));
  return value;
}

}  // namespace

SnapshotId store_root_layer(Services& services, const std::string& tenant, const storage::ByteReader& input) {
  const auto size_bytes = read_plain<uint64_t>(input);
  // A filesystem needs room besides its files.
  if (size_bytes == 0 || size_bytes % kMiB != 0 ||
      size_bytes > 3 * services.settings.max_image_bytes + kGiB) {
    refuse("a filesystem of an impossible size");
  }
  storage::Catalog& catalog = services.catalog;
  const storage::NewFile file(catalog);
  storage::Layer layer = storage::Layer::create(file.id().str(), file.create());
  IncomingBytes incoming(services, tenant, "the image");
  std::vector<uint8_t> buffer(kMiB);
  uint64_t end_page = 0;
  for (auto run = read_plain<Run>(input); run.page_count > 0; run = read_plain<Run>(input)) {
    const uint64_t previous_end = std::exchange(end_page, uint64_t{run.first_page} + run.page_count);
    if (run.first_page < previous_end || end_page * kPageBytes > size_bytes ||
        run.page_count * kPageBytes > buffer.size()) {
      refuse("an impossible run of pages");
    }
    const MutableBytes pages = MutableBytes(buffer).first(run.page_count * kPageBytes);
    incoming.take(pages.size());
    read_whole(input, pages);
    layer.append_sparse(run.first_page, pages);
  }
  layer.seal_and_sync();
  catalog.files().sync();

  SnapshotId id = SnapshotId::generate();
  catalog.commit(storage::Durability::kDeferred, [&](storage::Transaction& transaction) {
    storage::put_snapshot(
        transaction, storage::Manifest::build([&](auto root) {
          root.setId(id.str());
          root.setTenant(tenant);
          root.getSize().setDiskBytes(size_bytes);
          root.setGuest(*services.guests.front().boot);
          root.setCreatedUnixNanos(unix_nanos_now());
          root.setDisk(storage::add_sealed_layer(transaction, catalog.files(), file.id(), "", {tenant, ""}));
          root.setDurable(true);
        }));
    transaction.pin(id.str());
  });
  return id;
}

}  // namespace ramet
