#include "loads.h"
#include "disk.h"

// In start.S.
extern "C" const Array<uint8_t, 64> trampoline;
extern "C" uint32_t started_cpus;

namespace {

constexpr uint64_t kTrampoline = 0x8000;
constexpr uint64_t kPageVersions = 4 * kMiB;
constexpr uint64_t kBlockVersions = 5 * kMiB;
constexpr uint64_t kBuffers =
    6 * kMiB;  // A page for each of the disk's slots, and then the flushing writer's.
constexpr uint64_t kPages = 16 * kMiB;
constexpr uint64_t kPageCount = 96 * kMiB / kPageBytes;
constexpr uint64_t kHotPageCount = 256;
constexpr uint64_t kBlockCount = 2048;
constexpr uint32_t kSlotsPerCpu = 4;

uint32_t cpu_count = 0;
uint32_t finished_cpus = 0;
bool is_stopping = false;
ParallelWork totals{};

uint64_t buffer_of(uint32_t slot) {
  return kBuffers + slot * kPageBytes;
}

// Every third version of a page is all zeros.
uint64_t stamp_of(uint64_t number, uint64_t version) {
  return version % 3 == 0 ? 0 : number << 32 | version;
}

void stamp(uint64_t page, uint64_t value) {
  word_at(page) = value;
  word_at(page + kPageBytes - sizeof value) = value;
}

bool has_stamp(uint64_t page, uint64_t value) {
  return word_at(page) == value && word_at(page + kPageBytes - sizeof value) == value;
}

// One vCPU's share: every n-th page of RAM, so that all of them share each huge page, and some of the disk's
// blocks for each of its slots.
class Worker {
 public:
  explicit Worker(uint32_t cpu) : cpu_(cpu), random_(cpu + parallel_work_so_far().writes) {}

  void work() {
    const uint64_t versions_before = verify_pages();
    for (uint64_t round = 1; !__atomic_load_n(&is_stopping, __ATOMIC_SEQ_CST); ++round) {
      for (int count = 0; count < 64; ++count) {
        rewrite_page(pick(kHotPageCount, cpu_, cpu_count));
        verify_page(pick(kPageCount, cpu_, cpu_count));
      }
      for (uint32_t index = 0; index < kSlotsPerCpu; ++index) {
        advance(index);
      }
      if (cpu_ == 0 && round % 64 == 0 && has_input()) {
        __atomic_store_n(&is_stopping, true, __ATOMIC_SEQ_CST);
      }
    }
    verify_blocks();
    // This also notices a page that was lost together with its version.
    faults_ += verify_pages() - versions_before == page_writes_ ? 0 : 1;
    __atomic_add_fetch(&totals.writes, page_writes_, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&totals.faults, faults_, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&finished_cpus, 1, __ATOMIC_SEQ_CST);
  }

 private:
  enum class Step { kIdle, kReading, kWriting };

  static volatile uint64_t& page_version(uint64_t page) {
    return word_at(kPageVersions + page * sizeof page);
  }
  static volatile uint64_t& block_version(uint64_t block) {
    return word_at(kBlockVersions + block * sizeof block);
  }

  uint64_t pick(uint64_t count, uint32_t owner, uint32_t owners) {
    return random_.below(count / owners) * owners + owner;
  }

  void verify_page(uint64_t page) {
    faults_ += has_stamp(kPages + page * kPageBytes, stamp_of(page, page_version(page))) ? 0 : 1;
  }

  void rewrite_page(uint64_t page) {
    verify_page(page);
    page_version(page) = page_version(page) + 1;
    stamp(kPages + page * kPageBytes, stamp_of(page, page_version(page)));
    ++page_writes_;
  }

  // Returns the sum of their versions.
  uint64_t verify_pages() {
    uint64_t sum = 0;
    for (uint64_t page = cpu_; page < kPageCount; page += cpu_count) {
      verify_page(page);
      sum += page_version(page);
    }
    return sum;
  }

  static void begin_read(uint32_t slot, uint64_t block) {
    stamp(buffer_of(slot), ~uint64_t{0});
    disk.submit(slot, Disk::kRead, block * kPageBytes, buffer_of(slot), kPageBytes);
  }

  void verify_read(uint32_t slot, uint64_t block) {
    faults_ += has_stamp(buffer_of(slot), stamp_of(block, block_version(block))) ? 0 : 1;
  }

  // A slot reads a block, writes its next version, and sometimes flushes.
  void advance(uint32_t index) {
    const uint32_t slot = cpu_ * kSlotsPerCpu + index;
    uint64_t& block = blocks_[index];
    if (disk.is_busy(slot)) {
      return;
    }
    faults_ += disk.status(slot) == 0 ? 0 : 1;
    if (steps_[index] == Step::kReading) {
      verify_read(slot, block);
      block_version(block) = block_version(block) + 1;
      stamp(buffer_of(slot), stamp_of(block, block_version(block)));
      disk.submit(slot, Disk::kWrite, block * kPageBytes, buffer_of(slot), kPageBytes);
      steps_[index] = Step::kWriting;
      // At the disk's pace, so that most pages stay as they are between two cuts.
      rewrite_page(pick(kPageCount, cpu_, cpu_count));
    } else if (steps_[index] == Step::kWriting && random_.below(64) == 0) {
      disk.submit(slot, Disk::kFlush, 0, 0, 0);
      steps_[index] = Step::kIdle;
    } else {
      block = pick(kBlockCount, slot, cpu_count * kSlotsPerCpu);
      begin_read(slot, block);
      steps_[index] = Step::kReading;
    }
  }

  void verify_blocks() {
    for (uint32_t slot = cpu_ * kSlotsPerCpu; slot < (cpu_ + 1) * kSlotsPerCpu; ++slot) {
      await(slot);
      for (uint64_t block = slot; block < kBlockCount; block += uint64_t{cpu_count} * kSlotsPerCpu) {
        begin_read(slot, block);
        await(slot);
        verify_read(slot, block);
      }
    }
  }

  void await(uint32_t slot) {
    while (disk.is_busy(slot)) {
    }
    faults_ += disk.status(slot) == 0 ? 0 : 1;
  }

  uint32_t cpu_;
  Random random_;
  Array<Step, kSlotsPerCpu> steps_{};
  Array<uint64_t, kSlotsPerCpu> blocks_{};
  uint64_t page_writes_ = 0;
  uint64_t faults_ = 0;
};

void interrupt_other_cpus(uint32_t kind) {
  constexpr uint32_t kAllButSelf = 0xc4000;
  word_at<uint32_t>(0xfee00300) = kAllButSelf | kind;
}

}  // namespace

extern "C" [[noreturn]] void secondary_main(uint32_t cpu) {
  if (cpu < cpu_count) {
    Worker(cpu).work();
  }
  // The first vCPU stops this one.
  for (;;) {
    asm volatile("pause");
  }
}

void work_in_parallel(uint32_t cpus) {
  constexpr uint32_t kInit = 0x500;
  constexpr uint32_t kStartUp = 0x600 | kTrampoline / kPageBytes;
  for (uint64_t offset = 0; offset < sizeof trampoline; ++offset) {
    word_at<uint8_t>(kTrampoline + offset) = trampoline[offset];
  }
  cpu_count = cpus;
  started_cpus = 1;
  finished_cpus = 0;
  __atomic_store_n(&is_stopping, false, __ATOMIC_SEQ_CST);
  interrupt_other_cpus(kInit);
  interrupt_other_cpus(kStartUp);
  Worker(0).work();
  while (__atomic_load_n(&finished_cpus, __ATOMIC_SEQ_CST) < cpus) {
  }
  interrupt_other_cpus(kInit);
}

ParallelWork parallel_work_so_far() {
  return {__atomic_load_n(&totals.writes, __ATOMIC_SEQ_CST),
          __atomic_load_n(&totals.faults, __ATOMIC_SEQ_CST)};
}

uint8_t read_at_random(uint64_t count, bool beside_writer) {
  constexpr uint32_t kDepth = 32;
  constexpr uint32_t kWriter = kDepth;
  constexpr uint64_t kReadPages = 64 * kMiB / kPageBytes;
  constexpr uint64_t kFarPages = 7919;
  constexpr uint32_t kWriteBytes = 64 * kPageBytes;
  for (uint64_t offset = 0; offset < kWriteBytes; offset += kPageBytes) {
    stamp(buffer_of(Disk::kSlots) + offset, 1);
  }
  uint8_t status = 0;
  for (uint64_t begun = 0, writes = 0, slot = 0; begun < count; slot = (slot + 1) % (kDepth + 1)) {
    if (disk.is_busy(slot)) {
      continue;
    }
    status |= disk.status(slot);
    if (slot != kWriter) {
      disk.submit(slot, Disk::kRead, ++begun * kFarPages % kReadPages * kPageBytes, buffer_of(slot),
                  kPageBytes);
    } else if (beside_writer && ++writes % 2 == 0) {
      disk.submit(slot, Disk::kFlush, 0, 0, 0);
    } else if (beside_writer) {
      disk.submit(slot, Disk::kWrite, 64 * kMiB + writes / 2 % 64 * kWriteBytes, buffer_of(Disk::kSlots),
                  kWriteBytes);
    }
  }
  for (uint32_t slot = 0; slot <= kDepth; ++slot) {
    while (disk.is_busy(slot)) {
    }
    status |= disk.status(slot);
  }
  return status;
}
