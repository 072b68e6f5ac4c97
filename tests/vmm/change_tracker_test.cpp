// What a migration's cuts know of the pages that have changed.

#include "ramet/vmm/change_tracker.h"

#include <sys/mman.h>

#include "ramet/actors/host/system/vmm_process.h"
#include "ramet/tests/vmm/memory_chain.h"
#include "ramet/vmm/pager.h"

namespace ramet::testing {
namespace {

using vmm::GuestMemory;
using vmm::MemoryLoader;

constexpr uint64_t kSize = 48 * kMiB;

bool has_write_log_or_skips() {
  const GuestMemory memory(kHugePageBytes);
  return has_userfaultfd_or_skips() &&
         holds_or_skips(vmm::WriteLog(memory, open_userfaultfd()).is_available(), "this needs Linux 6.7");
}

// A woken guest, whose RAM has mapped, copied, empty and waiting parts.
struct Tracked {
  Tracked() {
    model.resize(kSize);
    {
      const GuestMemory first(kSize);
      first.write(0, bytes_of(std::string_view(model).substr(0, kSize / 2)));
      chain.add(first);
    }
    loader =
        MemoryLoader(memory, chain.open(), MemoryLoader::Layers::kUnverified, MemoryLoader::Chunks::kMayWait);
    pager.emplace(memory, loader, device, [](const Failure& /*failure*/) { std::abort(); });
  }

  void flip(uint64_t offset) { memory.at(offset, 1)[0] = model[offset] ^= 1; }

  vmm::Changes cut(bool is_round = true, bool stays_paused = false) {
    const std::string base = is_round && cuts > 0 ? concat(cuts) : "";
    pager->park();
    auto changes = tracker.note({concat(++cuts), File::open("/proc/self/pagemap"), base, stays_paused});
    pager->unpark();
    return changes;
  }

  void require_stored() const {
    GuestMemory restored(kSize);
    chain.load_into(restored);
    REQUIRE((view(restored.bytes()) == model));
  }

  std::string model = random_text(kSize / 2, 1);
  File device = open_userfaultfd();
  Chain chain;
  GuestMemory memory{kSize};
  MemoryLoader loader;
  std::optional<vmm::Pager> pager;
  vmm::ChangeTracker tracker{memory, loader, device};
  int cuts = 0;
};

TEST_CASE("The log of writes misses no page, whoever has written it and wherever it came from") {
  if (!has_write_log_or_skips()) {
    return;
  }
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  Tracked guest;
  const File disk = make_memory_file("disk");
  REQUIRE(guest.cut().since.empty());
  for (int round = 0; round < 10; ++round) {
    // Each round reaches further, into chunks that are still waiting.
    const auto any_page = [&] { return random() % (kSize / 10 * (round + 1) / kPageBytes) * kPageBytes; };
    for (int change = 0; change < 100; ++change) {
      guest.flip(any_page());
    }
    // The kernel writes for a device.
    const uint64_t buffer = any_page();
    guest.model.replace(buffer, kPageBytes, random_text(kPageBytes, random()));
    disk.write_at(0, bytes_of(std::string_view(guest.model).substr(buffer, kPageBytes)));
    disk.read_at(0, guest.memory.at(buffer, kPageBytes));

    const uint64_t zeroed = any_page();
    std::ranges::fill(guest.memory.at(zeroed, kPageBytes), 0);
    guest.model.replace(zeroed, kPageBytes, kPageBytes, 0);

    const uint64_t reused = any_page();
    guest.flip(reused);
    guest.memory.free(guest.memory.at(reused, kPageBytes));
    guest.memory.write(reused, bytes_of(std::string_view(guest.model).substr(reused, kPageBytes)));

    const MutableBytes chunk = guest.memory.at(any_page() / kHugePageBytes * kHugePageBytes, kHugePageBytes);
    if (round % 3 == 0) {
      guest.memory.copy_from_files(chunk);
    } else {
      ::madvise(chunk.data(), chunk.size(), MADV_PAGEOUT);
    }

    const vmm::Changes changes = guest.cut(random() % 2 == 0, random() % 4 == 0);
    guest.chain.add(guest.memory, changes.written.value());
    guest.require_stored();
  }
}

TEST_CASE("A round stores just the written pages, and from copies unless they are many") {
  if (!has_write_log_or_skips()) {
    return;
  }
  Tracked guest;
  guest.memory.write(0, bytes_of(std::string_view(guest.model)));
  guest.cut();
  // More runs than one call to the kernel returns.
  for (uint64_t offset = 0; offset < kSize; offset += 2 * kPageBytes) {
    guest.flip(offset);
  }
  const vmm::Changes few = guest.cut();
  REQUIRE(few.has_copies());
  CHECK(guest.chain.add(GuestMemory(kSize), few.written.value()) == kSize / kPageBytes / 2);
  guest.require_stored();
  CHECK(guest.cut().written.value().count() == 0);

  guest.flip(0);
  CHECK(!guest.cut(false).has_copies());
  guest.memory.write(0, bytes_of(std::string_view(guest.model)));
  CHECK(!guest.cut().has_copies());
}

TEST_CASE("Tracking that has stopped leaves the RAM as it was, and begins anew") {
  if (!has_write_log_or_skips()) {
    return;
  }
  Tracked guest;
  guest.flip(0);
  guest.cut();
  CHECK(!guest.memory.allows_huge_pages());
  guest.tracker.stop();
  CHECK(guest.memory.allows_huge_pages());
  // The pager still has its chunks.
  CHECK((view(guest.memory.bytes()) == guest.model));
  guest.flip(0);

  CHECK(guest.cut().since.empty());
  guest.flip(0);
  CHECK(guest.cut().written.value().count() == 1);
}

}  // namespace
}  // namespace ramet::testing
