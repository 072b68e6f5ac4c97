#include <sys/mman.h>

#include <csignal>

#include "ramet/actors/host/system/program.h"
#include "ramet/tests/testing.h"
#include "ramet/tests/vmm/memory_chain.h"
#include "ramet/vmm/huge_pages.h"
#include "ramet/vmm/page_map.h"

namespace ramet::testing {
namespace {

using vmm::GuestMemory;

// A process that shares this one's pages.
class Relative {
 public:
  Relative() : pid_(check(::fork(), "fork")) {
    while (pid_ == 0) {
      ::pause();
    }
  }
  Relative(const Relative&) = delete;
  ~Relative() {
    ::kill(pid_, SIGKILL);
    wait_for_process(pid_);
  }

 private:
  pid_t pid_;
};

TEST_CASE("Memory is the same after every generation of store and restore") {
  const uint64_t seed = GENERATE(1, 2, 3);
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  constexpr uint64_t kSize = 16 * kMiB;
  std::string model(kSize, 0);
  Chain chain;

  for (int generation = 0; generation < 6; ++generation) {
    GuestMemory memory(kSize);
    chain.load_into(memory);
    for (int change = 0; change < 6; ++change) {
      const uint64_t size = change % 2 == 0 ? random() % kMiB : random() % 9000;
      const uint64_t offset = random() % (kSize - size);
      const std::string data = change % 3 == 0 ? std::string(size, 0) : random_text(size, random());
      memory.write(offset, bytes_of(std::string_view(data)));
      model.replace(offset, size, data);
    }
    chain.add(memory);

    GuestMemory restored(kSize);
    chain.load_into(restored);
    REQUIRE((view(restored.bytes()) == model));
  }

  GuestMemory untouched(kSize);
  chain.load_into(untouched);
  Chain fresh;
  fresh.add(untouched);
  GuestMemory restored(kSize);
  fresh.load_into(restored);
  CHECK((view(restored.bytes()) == model));
}

TEST_CASE("A snapshot holds only the pages that changed since its base") {
  GuestMemory memory(16 * kMiB);
  Chain chain;
  CHECK(chain.add(memory) == 0);
  memory.write(0, bytes_of(std::string_view(random_text(4 * kMiB, 1))));
  CHECK(chain.add(memory) == 4 * kMiB / kPageBytes);
  memory.at(5 * kPageBytes, 1)[0] ^= 1;
  CHECK(chain.add(memory) == 1);
}

TEST_CASE("A zeroed page is stored even if the kernel has replaced it with its shared page of zeros") {
  GuestMemory memory(4 * kMiB);
  memory.write(0, bytes_of(std::string_view(random_text(4 * kMiB, 1))));
  Chain chain;
  chain.add(memory);
  // This has on every kernel the effect that the splitting of a huge page has from Linux 6.12 on.
  const MutableBytes page = memory.at(5 * kPageBytes, kPageBytes);
  REQUIRE(::madvise(page.data(), page.size(), MADV_DONTNEED) == 0);
  REQUIRE(storage::is_zero(page));
  const auto suspects = vmm::find_unshared_pages(memory, File::open("/proc/self/pagemap"));
  REQUIRE(!suspects[0][5]);
  CHECK(chain.add(memory, suspects) == 1);

  GuestMemory restored(4 * kMiB);
  chain.load_into(restored);
  CHECK((view(restored.bytes()) == view(memory.bytes())));
}

TEST_CASE("A migration's rounds miss no page that was written, freed, or read after it was freed") {
  std::mt19937_64 random(GENERATE(1, 2, 3));
  constexpr uint64_t kSize = 16 * kMiB;
  GuestMemory memory(kSize);
  std::string model = random_text(kSize / 2, 1) + std::string(kSize / 2, 0);
  memory.write(0, bytes_of(std::string_view(model).substr(0, kSize / 2)));
  Chain chain;
  chain.add(memory);
  for (int round = 0; round < 6; ++round) {
    const Relative last_keeper;
    for (int change = 0; change < 200; ++change) {
      const uint64_t offset = random() % (kSize / kPageBytes) * kPageBytes;
      if (change > 4) {
        memory.at(offset, 1)[0] = model[offset] ^= 1;
        continue;
      }
      // Sometimes it is a whole huge page.
      const uint64_t size = change == 0 ? kHugePageBytes : kPageBytes;
      const MutableBytes freed = memory.at(offset / size * size, size);
      memory.free(freed);
      model.replace(offset / size * size, size, size, 0);
      REQUIRE((random() % 2 == 0 || storage::is_zero(freed)));
    }
    chain.add(memory, vmm::find_unshared_pages(memory, File::open("/proc/self/pagemap")));
    GuestMemory restored(kSize);
    chain.load_into(restored);
    REQUIRE((view(restored.bytes()) == model));
  }
}

TEST_CASE("Pages that the guest has freed are stored as zero, until it uses them again") {
  Chain chain;
  {
    GuestMemory first(8 * kMiB);
    first.write(0, bytes_of(std::string_view(random_text(4 * kMiB, 1))));
    chain.add(first);
  }
  GuestMemory memory(8 * kMiB);
  chain.load_into(memory);
  memory.free(memory.at(0, 3 * kMiB));
  memory.at(kMiB, 1)[0] ^= 1;
  const std::string reused(view(memory.at(kMiB, kPageBytes)));
  chain.add(memory);
  CHECK(chain.add(memory) == 0);

  GuestMemory restored(8 * kMiB);
  chain.load_into(restored);
  CHECK(!restored.has_pages_from_file(restored.at(0, kPageBytes)));
  std::string expected = random_text(4 * kMiB, 1);
  expected.replace(0, 3 * kMiB, 3 * kMiB, 0).replace(kMiB, kPageBytes, reused);
  CHECK((view(restored.at(0, 4 * kMiB)) == expected));
}

TEST_CASE("Only a guest at work gets huge pages, where it has written much, and its RAM stays the same") {
  const bool is_from_file = GENERATE(false, true);
  constexpr uint64_t kSize = 80 * kMiB;
  std::string model = is_from_file ? random_text(kSize, 1) : std::string(kSize, 0);
  Chain chain;
  {
    const GuestMemory first(kSize);
    first.write(0, bytes_of(std::string_view(model)));
    chain.add(first);
  }
  GuestMemory memory(kSize);
  memory.allow_huge_pages(false);
  chain.load_into(memory);
  vmm::HugePages huge_pages(memory, [](const auto& change) { change(); });
  const File pagemap = File::open("/proc/self/pagemap");
  const auto write = [&](uint64_t chunk, uint64_t pages) {
    for (uint64_t offset = chunk * kHugePageBytes; pages-- > 0; offset += kPageBytes) {
      memory.at(offset, 1)[0] = model[offset] ^= 1;
    }
  };
  const auto own_pages = [&](uint64_t chunk) {
    return vmm::unshared_pages(pagemap, memory.at(chunk * kHugePageBytes, kHugePageBytes)).count();
  };

  write(0, 256);
  write(1, 255);
  huge_pages.sweep(pagemap);
  CHECK(own_pages(0) == 256);
  for (uint64_t chunk = 2; chunk < 22; ++chunk) {
    write(chunk, 400);
  }
  huge_pages.sweep(pagemap);
  CHECK(own_pages(0) == 512);
  CHECK(own_pages(1) == 255);
  CHECK(own_pages(21) == 512);
  CHECK(own_pages(22) == 0);
  CHECK((view(memory.bytes()) == model));

  chain.add(memory);
  GuestMemory restored(kSize);
  chain.load_into(restored);
  CHECK((view(restored.bytes()) == model));
}

TEST_CASE("A guest that has rewritten an eighth of its RAM here and there gets the rest in advance") {
  constexpr uint64_t kSize = 320 * kMiB;
  GuestMemory memory(kSize);
  memory.allow_huge_pages(false);
  vmm::HugePages huge_pages(memory, [](const auto& change) { change(); });
  const File pagemap = File::open("/proc/self/pagemap");
  const auto own_pages_after_writing = [&](uint64_t one_in) {
    for (uint64_t offset = 0; offset < kSize; offset += one_in * kPageBytes) {
      memory.at(offset, 1)[0] = 1;
    }
    huge_pages.sweep(pagemap);
    huge_pages.sweep(pagemap);
    return vmm::unshared_pages(pagemap, memory.at(0, kHugePageBytes)).count();
  };
  CHECK(own_pages_after_writing(9) == 57);
  CHECK(own_pages_after_writing(8) == 512);
}

TEST_CASE("A guest that rewrites a long run of shared RAM gets a quarter as much in advance, and no more") {
  constexpr uint64_t kSize = 80 * kMiB;
  constexpr uint64_t kRun = 20;
  GuestMemory memory(kSize);
  std::string model = random_text(kSize, 1);
  memory.write(0, bytes_of(std::string_view(model)));
  const Relative relative;
  for (uint64_t offset = 0; offset <= kRun * kHugePageBytes; offset += kPageBytes) {
    memory.at(offset, 1)[0] = model[offset] ^= 1;
  }
  memory.free(memory.at((kRun + 1) * kHugePageBytes, kPageBytes));
  model.replace((kRun + 1) * kHugePageBytes, kPageBytes, kPageBytes, 0);

  vmm::HugePages huge_pages(memory, [](const auto& change) { change(); });
  const File pagemap = File::open("/proc/self/pagemap");
  huge_pages.sweep(pagemap);
  huge_pages.park();
  huge_pages.unpark();
  huge_pages.sweep(pagemap);
  std::vector<size_t> own_pages;
  for (uint64_t chunk = kRun; chunk < kRun + 7; ++chunk) {
    own_pages.push_back(
        vmm::unshared_pages(pagemap, memory.at(chunk * kHugePageBytes, kHugePageBytes)).count());
  }
  CHECK(own_pages == std::vector<size_t>{512, 0, 512, 512, 512, 0, 0});
  CHECK((view(memory.bytes()) == model));
}

TEST_CASE("A layer that is larger than the memory is refused") {
  GuestMemory large(8 * kMiB);
  large.at(8 * kMiB - 1, 1)[0] = 1;
  Chain chain;
  chain.add(large);
  GuestMemory small(2 * kMiB);
  CHECK(failure_of([&] { chain.load_into(small); }).code == ErrorCode::CORRUPT);
}

TEST_CASE("Only addresses in RAM can be reached, on both sides of the gap below 4 GiB") {
  const GuestMemory memory(4 * kGiB);
  const auto reaches = [&](uint64_t address, uint64_t size) {
    return failure_of([&] { std::ignore = memory.at(address, size); }).message.empty();
  };
  CHECK(reaches(3 * kGiB - 1, 1));
  CHECK(!reaches(3 * kGiB - 1, 2));
  CHECK(!reaches(4 * kGiB - 1, 1));
  CHECK(memory.at(4 * kGiB, kGiB).data() == &memory.bytes()[3 * kGiB]);
  CHECK(!reaches(5 * kGiB, 1));
  CHECK(!reaches(UINT64_MAX, 2));
  CHECK(!reaches(1, UINT64_MAX));
}

}  // namespace
}  // namespace ramet::testing
