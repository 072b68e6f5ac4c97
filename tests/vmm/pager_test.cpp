// Memory that is loaded as it is touched.

#include "ramet/vmm/pager.h"
#include "ramet/actors/host/system/vmm_process.h"
#include "ramet/tests/rig/in_thread.h"
#include "ramet/tests/vmm/memory_chain.h"
#include "ramet/vmm/page_map.h"

namespace ramet::testing {
namespace {

using vmm::GuestMemory;
using vmm::MemoryLoader;
using Layers = MemoryLoader::Layers;
using Chunks = MemoryLoader::Chunks;

constexpr uint64_t kSize = 16 * kMiB;
constexpr size_t kChunks = kSize / kHugePageBytes;

struct Woken {
  Woken(const Chain& chain, Layers trust)
      : loader(memory, chain.open(), trust, Chunks::kMayWait),
        pager(memory, loader, open_userfaultfd(), [](const Failure& /*failure*/) { std::abort(); }) {}

  size_t count_waiting() {
    pager.park();
    const size_t count = std::ranges::count(loader.waiting(), true);
    pager.unpark();
    return count;
  }

  GuestMemory memory{kSize};
  MemoryLoader loader;
  vmm::Pager pager;
};

// Random bytes in the first three quarters, and then a change to every fourth page of those.
struct Scattered {
  Scattered() {
    const GuestMemory memory(kSize);
    model.resize(kSize);
    memory.write(0, bytes_of(std::string_view(model)));
    chain.add(memory);
    for (uint64_t offset = 0; offset < kSize / 4 * 3; offset += 4 * kPageBytes) {
      memory.at(offset, 1)[0] = model[offset] ^= 1;
    }
    chain.add(memory);
  }

  void damage(int layer, uint64_t offset) const {
    File::open(chain.path_of(layer), O_WRONLY).write_at(offset, bytes_of(std::string_view("damage")));
  }

  std::string model = random_text(kSize / 4 * 3, 1);
  Chain chain;
};

TEST_CASE("Memory that is loaded on demand is the same after every generation, whatever was touched") {
  if (!has_userfaultfd_or_skips()) {
    return;
  }
  const uint64_t seed = GENERATE(1, 2, 3, 4);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  std::string model(kSize, 0);
  Chain chain;
  for (int generation = 0; generation < 8; ++generation) {
    Woken woken(chain, random() % 2 == 0 ? Layers::kVerified : Layers::kUnverified);
    const uint64_t start = random() % (kSize / 2);
    for (int change = 0; change < 400; ++change) {
      const uint64_t size = change < 4 ? random() % kMiB : random() % 100;
      const uint64_t offset = start + random() % (kSize / 2 - size);
      const std::string data = change % 3 == 0 ? std::string(size, 0) : random_text(size, random());
      woken.memory.write(offset, bytes_of(std::string_view(data)));
      model.replace(offset, size, data);
    }
    chain.add(woken.memory);
    REQUIRE((view(Woken(chain, Layers::kUnverified).memory.bytes()) == model));
  }

  Woken untouched(chain, Layers::kVerified);
  REQUIRE(untouched.count_waiting() == kChunks);
  untouched.loader.verify_and_finish(untouched.memory);
  Chain fresh;
  fresh.add(untouched.memory);
  CHECK((view(Woken(fresh, Layers::kVerified).memory.bytes()) == model));
}

TEST_CASE_METHOD(Scattered, "A touch loads its own chunk, and copies only the scattered pages of that") {
  if (!has_userfaultfd_or_skips()) {
    return;
  }
  Woken woken(chain, GENERATE(Layers::kVerified, Layers::kUnverified));
  CHECK(woken.count_waiting() == kChunks);
  const Bytes chunk = woken.memory.at(2 * kHugePageBytes, kHugePageBytes);
  CHECK((view(chunk) == model.substr(2 * kHugePageBytes, kHugePageBytes)));
  CHECK(woken.count_waiting() == kChunks - 1);
  CHECK(vmm::touched_pages(File::open("/proc/self/pagemap"), chunk).count() == vmm::kChunkPages / 4);
  CHECK(chain.add(woken.memory) == 0);
}

TEST_CASE_METHOD(Scattered, "Threads that race for chunks neither see half of one nor lose a write") {
  if (!has_userfaultfd_or_skips()) {
    return;
  }
  constexpr uint64_t kThreads = 4;
  std::string expected = model;
  for (uint64_t offset = 0; offset < kSize; offset += kPageBytes) {
    expected[offset] ^= 2;
  }
  for (int round = 0; round < 10; ++round) {
    const Woken woken(chain, Layers::kVerified);
    std::vector<std::future<void>> threads;
    threads.reserve(kThreads);
    for (uint64_t first = 0; first < kThreads; ++first) {
      threads.push_back(in_thread([&woken, first] {
        for (uint64_t page = first; page < kSize / kPageBytes; page += kThreads) {
          woken.memory.at(page * kPageBytes, 1)[0] ^= 2;
        }
      }));
    }
    std::ranges::for_each(threads, &std::future<void>::get);
    REQUIRE((view(woken.memory.bytes()) == expected));
  }
}

TEST_CASE_METHOD(Scattered, "Damage fails the chunk that has it, and no other") {
  size_t damaged_chunk = 0;
  SECTION("in a page that is mapped") {
    damage(0, storage::Layer::offset_of(vmm::kChunkPages + 1));
    damaged_chunk = 1;
  }
  SECTION("in a page that is copied") {
    damage(1, storage::Layer::offset_of(vmm::kChunkPages / 4));
    damaged_chunk = 1;
  }
  SECTION("in the index") {
    // Its last block, of three, has the last two chunks that hold anything.
    damage(1, fs::file_size(chain.path_of(1)) - 100);
    damaged_chunk = 5;
  }
  GuestMemory memory(kSize);
  MemoryLoader loader(memory, chain.open(), Layers::kUnverified, Chunks::kMayWait);
  const Failure failure = failure_of([&] { loader.load(memory, damaged_chunk); });
  CHECK(failure.code == ErrorCode::CORRUPT);
  CHECK(failure.message == containing("layer number-"));
  CHECK(loader.waiting()[damaged_chunk]);
  CHECK(storage::is_zero(memory.at(damaged_chunk * kHugePageBytes, kHugePageBytes)));
  loader.load(memory, 0);
  CHECK((view(memory.at(0, kHugePageBytes)) == model.substr(0, kHugePageBytes)));

  GuestMemory at_once(kSize);
  CHECK(failure_of([&] {
          const MemoryLoader all(at_once, chain.open(), Layers::kUnverified, Chunks::kAllNow);
        }).code == ErrorCode::CORRUPT);
}

}  // namespace
}  // namespace ramet::testing
