#include <linux/virtio_blk.h>

#include "ramet/tests/testing.h"
#include "ramet/tests/vmm/driver.h"
#include "ramet/vmm/devices/block.h"

namespace ramet::testing {
namespace {

constexpr uint8_t kUnanswered = 0xff;

// A disk on a device, and a driver with ten slots for requests.
struct Blocks : Driver {
  Blocks() {
    budget.set({}, UINT64_MAX, 0);
    gate.open();
    block.emplace(disk, budget, gate);
  }
  Blocks(const Blocks&) = delete;
  ~Blocks() { gate.dismiss(); }

  storage::Layer make_layer(const char* name) {
    return storage::Layer::create(name, File::open(directory / name, O_RDWR | O_CREAT));
  }

  static uint64_t header_of(uint16_t slot) { return kData + slot * kPageBytes; }
  [[nodiscard]] MutableBytes buffer(uint16_t slot, uint64_t size = kPageBytes) const {
    return memory.at(2 * kMiB + slot * 64 * kKiB, size);
  }
  [[nodiscard]] uint8_t status(uint16_t slot) const { return memory.load<uint8_t>(header_of(slot) + 16); }

  void submit(uint16_t slot, uint32_t type, uint64_t sector = 0, uint32_t size = kPageBytes) {
    memory.write(header_of(slot), object_bytes(virtio_blk_outhdr{type, 0, sector}));
    memory.write(header_of(slot) + 16, object_bytes(kUnanswered));
    const auto index = [slot](int offset) { return static_cast<uint16_t>(3 * slot + offset); };
    const auto flags = static_cast<uint16_t>(type == VIRTIO_BLK_T_IN ? kNext | kWritable : kNext);
    offer(0,
          {{header_of(slot), 16, kNext, index(1)},
           {2 * kMiB + slot * 64 * kKiB, size, flags, index(2)},
           {header_of(slot) + 16, 1, kWritable}},
          index(0));
    block->work(queues);
  }

  // Works as the transport does, until this request is answered.
  uint8_t await(uint16_t slot) {
    constexpr int kPatienceMillis = 60'000;
    for (block->work(queues); status(slot) == kUnanswered; block->work(queues)) {
      auto sources = block->interest().descriptors;
      if (::poll(sources.data(), sources.size(), kPatienceMillis) != 1) {
        FAIL("the request in slot " << slot << " is never answered");
      }
    }
    return status(slot);
  }

  uint8_t request(uint32_t type, uint64_t sector, uint32_t size = kPageBytes) {
    submit(0, type, sector, size);
    return await(0);
  }

  void pause() {
    gate.close();
    gate.wait_until_empty();
  }

  TemporaryDirectory directory;
  storage::Disk disk{kMiB, {}, make_layer("top")};
  vmm::DiskBudget budget;
  vmm::Gate gate;
  std::optional<vmm::Block> block;
};

TEST_CASE_METHOD(Blocks, "The block device moves sectors, and fails a request beyond the disk") {
  const std::string data = random_text(1024, 1);
  std::ranges::copy(data, buffer(0).begin());
  CHECK(request(VIRTIO_BLK_T_OUT, 7, 1024) == VIRTIO_BLK_S_OK);
  std::ranges::fill(buffer(0), 0);
  CHECK(request(VIRTIO_BLK_T_IN, 7, 1024) == VIRTIO_BLK_S_OK);
  CHECK((view(buffer(0, 1024)) == data));
  CHECK(request(VIRTIO_BLK_T_OUT, kMiB / 512 - 1, 1024) == VIRTIO_BLK_S_IOERR);
  CHECK(request(VIRTIO_BLK_T_IN, uint64_t{1} << 55, 1024) == VIRTIO_BLK_S_IOERR);
  CHECK(request(99, 0) == VIRTIO_BLK_S_UNSUPP);
}

TEST_CASE_METHOD(Blocks, "The block device trims whole pages, and only within the disk") {
  disk.write(0, std::vector<uint8_t>(3 * kPageBytes, 1));
  const auto trim = [&](uint64_t sector, uint32_t count) {
    const virtio_blk_discard_write_zeroes range{sector, count, 0};
    std::ranges::copy(object_bytes(range), buffer(0).begin());
    return request(VIRTIO_BLK_T_DISCARD, 0, sizeof range);
  };
  CHECK(trim(1, 22) == VIRTIO_BLK_S_OK);
  std::vector<uint8_t> pages(3 * kPageBytes);
  disk.read(0, pages);
  CHECK(std::count(pages.begin(), pages.end(), 0) == kPageBytes);
  CHECK(pages[kPageBytes] == 0);
  CHECK(trim(kMiB / 512, 8) == VIRTIO_BLK_S_IOERR);
  CHECK(trim(UINT64_MAX, 8) == VIRTIO_BLK_S_IOERR);
}

TEST_CASE_METHOD(Blocks, "No read waits for a flush, whether or not the host has its page in memory") {
  const std::string data = random_text(kPageBytes, 1);
  disk.write(0, bytes_of(std::string_view(data)));
  disk.cut(make_layer("next"));
  // A flush seals the lower layer, and so waits for this lock, as it would for a keeper.
  File holder = File::open(directory / "top", O_RDWR);
  const struct flock whole{F_WRLCK, SEEK_SET, 0, 0, 0};
  check(::fcntl(holder.get(), F_OFD_SETLK, &whole), "lock");
  submit(1, VIRTIO_BLK_T_FLUSH, 0, 0);

  for (const int advice : {POSIX_FADV_NORMAL, POSIX_FADV_DONTNEED}) {
    holder.sync();
    ::posix_fadvise(holder.get(), 0, 0, advice);
    std::ranges::fill(buffer(0), 0);
    CHECK(request(VIRTIO_BLK_T_IN, 0) == VIRTIO_BLK_S_OK);
    CHECK((view(buffer(0)) == data));
  }
  CHECK(status(1) == kUnanswered);
  holder = {};
  CHECK(await(1) == VIRTIO_BLK_S_OK);
}

TEST_CASE_METHOD(Blocks, "Requests that are in flight at a save are answered once, after the restore") {
  budget.set({}, 0, 0);
  std::ranges::fill(buffer(1), 1);
  std::ranges::fill(buffer(2), 2);
  submit(1, VIRTIO_BLK_T_OUT, 8);
  submit(2, VIRTIO_BLK_T_OUT, 16);
  submit(3, VIRTIO_BLK_T_FLUSH, 0, 0);
  // A read overtakes the writes, which wait for room.
  CHECK(request(VIRTIO_BLK_T_IN, 0) == VIRTIO_BLK_S_OK);
  pause();
  CHECK(completed(0) == 1);

  // The second save comes before the restored device has worked.
  for (int generation = 0; generation < 2; ++generation) {
    const auto state = Message<saved::Virtio>::build([&](auto root) { block->save(root.getDevice()); });
    gate.dismiss();
    block.emplace(disk, budget, gate);
    block->restore(state->getDevice());
  }
  gate.open();
  budget.set({}, UINT64_MAX, 0);
  CHECK(await(3) == VIRTIO_BLK_S_OK);
  CHECK(status(1) + status(2) == VIRTIO_BLK_S_OK);
  CHECK(completed(0) == 4);
  CHECK(request(VIRTIO_BLK_T_IN, 8, 2 * kPageBytes) == VIRTIO_BLK_S_OK);
  CHECK((view(buffer(0, 2 * kPageBytes)) == std::string(kPageBytes, 1) + std::string(kPageBytes, 2)));
}

TEST_CASE_METHOD(Blocks, "A reset drops the requests in flight") {
  budget.set({}, 0, 0);
  std::ranges::fill(buffer(1), 1);
  submit(1, VIRTIO_BLK_T_OUT);
  block->reset();
  budget.set({}, UINT64_MAX, 0);
  CHECK(request(VIRTIO_BLK_T_FLUSH, 0, 0) == VIRTIO_BLK_S_OK);
  CHECK(request(VIRTIO_BLK_T_IN, 0) == VIRTIO_BLK_S_OK);
  CHECK(storage::is_zero(buffer(0)));
  CHECK(status(1) == kUnanswered);
}

TEST_CASE_METHOD(
    Blocks, "A driver can neither queue requests without end, nor break the device by shrinking its queue") {
  pause();
  for (int count = 0; count < vmm::Virtqueue::kMaxSize + kQueueSize; ++count) {
    submit(1, VIRTIO_BLK_T_FLUSH, 0, 0);
  }
  const auto state = Message<saved::Virtio>::build([&](auto root) { block->save(root.getDevice()); });
  CHECK(state->getDevice().getBlock().getUnanswered().size() == vmm::Virtqueue::kMaxSize);

  queues[0].setup().size = 0;
  gate.open();
  CHECK(failure_of([&] { await(1); }).code == ErrorCode::GUEST_FAILED);
}

TEST_CASE_METHOD(Blocks, "A sector reads rightly while the rest of its page is rewritten") {
  std::ranges::fill(buffer(0), 9);
  REQUIRE(request(VIRTIO_BLK_T_OUT, 0) == VIRTIO_BLK_S_OK);
  int wrong = 0;
  for (int round = 0; round < 3000; ++round) {
    for (uint16_t slot = 0; slot < 8; ++slot) {
      std::ranges::fill(buffer(slot, 512), round);
      submit(slot, slot % 2 == 0 ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN, slot, 512);
    }
    for (uint16_t slot = 0; slot < 8; ++slot) {
      wrong += await(slot) != VIRTIO_BLK_S_OK || (slot % 2 == 1 && buffer(slot)[511] != 9) ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE_METHOD(Blocks, "A damaged page fails its read, and no other") {
  disk.write(0, std::vector<uint8_t>(2 * kPageBytes, 1));
  File::open(directory / "top", O_RDWR).write_at(storage::Layer::offset_of(0), object_bytes(uint8_t{2}));
  CHECK(request(VIRTIO_BLK_T_IN, 0) == VIRTIO_BLK_S_IOERR);
  CHECK(request(VIRTIO_BLK_T_IN, 8) == VIRTIO_BLK_S_OK);
}

}  // namespace
}  // namespace ramet::testing
