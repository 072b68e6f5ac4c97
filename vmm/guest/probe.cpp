// ramet-probe: runs in a guest, and notices state that a fork, a suspension or a move has lost.
//
//   ramet-probe start   leaves threads behind that keep writing and checking registers, memory and disk
//   ramet-probe check   has them check everything, and prints the faults so far and the clocks
//
// After any fault, both print that as an error, and exit with 1.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <x86intrin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <iostream>
#include <mutex>
#include <random>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr const char* kBoardPath = "/run/ramet-probe";
constexpr size_t kMemoryPages = 2048;  // Of each worker.
constexpr size_t kDiskPages = 32;

// What the two commands share, in a file.
struct Board {
  std::atomic<uint32_t> workers;
  std::atomic<uint64_t> checks_asked;
  std::atomic<uint64_t> checks_done;  // By all workers together.
  std::atomic<uint64_t> rounds;
  std::atomic<uint64_t> register_faults;
  std::atomic<uint64_t> memory_faults;
  std::atomic<uint64_t> disk_faults;
  std::atomic<uint64_t> clock_faults;
};

struct alignas(4096) Page {
  static Page of(uint64_t seed) {
    Page page{};
    for (uint64_t& word : page.words) {
      word = seed = seed * 6364136223846793005 + 1442695040888963407;
    }
    return page;
  }

  bool operator==(const Page&) const = default;

  std::array<uint64_t, 512> words;
};

template <typename Result>
Result require(Result result, const std::string& action) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot " + action);
  }
  return result;
}

Board& open_board(int flags) {
  const int file = require(::open(kBoardPath, O_RDWR | flags, 0600), std::string("open ") + kBoardPath);
  require(::ftruncate(file, sizeof(Board)), "size the board");
  void* board = ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  require(board == MAP_FAILED ? -1 : 0, "map the board");
  return *static_cast<Board*>(board);
}

std::string_view widest_vectors() {
  if (__builtin_cpu_supports("avx512f")) {
    return "AVX-512";
  }
  return __builtin_cpu_supports("avx") ? "AVX" : "SSE";
}

// Loads every register of one kind from %1, counts %0 down, and stores them to %2.
#define HOLD_REGISTERS(move, name, bytes, numbers)                                                       \
  asm volatile(".irp n," numbers "\n" move " \\n*" bytes "(%1), %%" name                                 \
               "\\n\n.endr\n"                                                                            \
               "1: dec %0\njnz 1b\n"                                                                     \
               ".irp n," numbers "\n" move " %%" name "\\n, \\n*" bytes "(%2)\n.endr"                    \
               : "+r"(turns)                                                                             \
               : "r"(&given), "r"(&kept)                                                                 \
               : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                 "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

// A worker spends most of its time here, so that is where a cut finds it.
bool registers_keep(const Page& given) {
  uint64_t turns = 2'000'000;
  Page kept{};
  size_t words = 0;
  if (widest_vectors() == "AVX-512") {
    HOLD_REGISTERS("vmovdqa64", "zmm", "64", SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31");
    words = 256;
  } else if (widest_vectors() == "AVX") {
    HOLD_REGISTERS("vmovdqa", "ymm", "32", SIXTEEN);
    words = 64;
  } else {
    HOLD_REGISTERS("movdqa", "xmm", "16", SIXTEEN);
    words = 32;
  }
  return std::equal(kept.words.begin(), kept.words.begin() + words, given.words.begin());
}

// Neither the monotonic clock nor the TSC may go back, on one CPU or from one to another.
class Clocks {
 public:
  bool have_gone_on() {
    const std::lock_guard lock(mutex_);
    const auto time = std::chrono::steady_clock::now();
    _mm_lfence();
    const uint64_t tsc = __rdtsc();
    const bool time_is_right = time >= std::exchange(time_, time);
    return tsc >= std::exchange(tsc_, tsc) && time_is_right;
  }

 private:
  std::mutex mutex_;
  std::chrono::steady_clock::time_point time_;
  uint64_t tsc_ = 0;
};

class Worker {
 public:
  Worker(Board& board, Clocks& clocks, unsigned number)
      : board_(board),
        clocks_(clocks),
        random_(number),
        file_(require(::open(("/var/tmp/ramet-probe-" + std::to_string(number)).c_str(),
                             O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0600),
                      "make a file")) {
    for (size_t index = 0; index < kMemoryPages; ++index) {
      write_memory(index);
    }
    for (size_t index = 0; index < kDiskPages; ++index) {
      write_disk(index);
    }
  }

  [[noreturn]] void work() {
    // The guest's agent comes first.
    ::setpriority(PRIO_PROCESS, 0, 19);
    for (uint64_t checks = 0;; ++board_.rounds) {
      board_.register_faults += registers_keep(Page::of(random_())) ? 0 : 1;
      board_.clock_faults += clocks_.have_gone_on() ? 0 : 1;
      rewrite_some();
      if (checks < board_.checks_asked) {
        check_all();
        ++checks;
        ++board_.checks_done;
      }
    }
  }

 private:
  void rewrite_some() {
    for (int count = 0; count < 16; ++count) {
      const size_t index = random_() % kMemoryPages;
      check_memory(index);
      write_memory(index);
    }
    const size_t index = random_() % kDiskPages;
    check_disk(index);
    write_disk(index);
    if (index == 0 && ::fdatasync(file_) < 0) {
      ++board_.disk_faults;
    }
  }

  void check_all() {
    for (size_t index = 0; index < kMemoryPages; ++index) {
      check_memory(index);
    }
    for (size_t index = 0; index < kDiskPages; ++index) {
      check_disk(index);
    }
  }

  void write_memory(size_t index) { memory_[index] = Page::of(memory_seeds_[index] = random_()); }
  void check_memory(size_t index) {
    board_.memory_faults += memory_[index] == Page::of(memory_seeds_[index]) ? 0 : 1;
  }

  void write_disk(size_t index) {
    const Page page = Page::of(disk_seeds_[index] = random_());
    board_.disk_faults += ::pwrite(file_, &page, sizeof page, offset_of(index)) == sizeof page ? 0 : 1;
  }

  void check_disk(size_t index) {
    Page page{};
    const bool is_read = ::pread(file_, &page, sizeof page, offset_of(index)) == sizeof page;
    board_.disk_faults += is_read && page == Page::of(disk_seeds_[index]) ? 0 : 1;
  }

  static off_t offset_of(size_t index) { return static_cast<off_t>(index * sizeof(Page)); }

  Board& board_;
  Clocks& clocks_;
  std::mt19937_64 random_;
  int file_;
  std::vector<Page> memory_{kMemoryPages};
  std::array<uint64_t, kMemoryPages> memory_seeds_{};
  std::array<uint64_t, kDiskPages> disk_seeds_{};
};

void start(Board& board) {
  board.workers = std::thread::hardware_concurrency();
  Clocks clocks;
  std::vector<Worker> workers;
  workers.reserve(board.workers);
  for (unsigned number = 0; number < board.workers; ++number) {
    workers.emplace_back(board, clocks, number);
  }
  if (require(::fork(), "fork") != 0) {
    return;
  }
  require(::daemon(0, 0), "leave the command");
  std::vector<std::jthread> threads;
  threads.reserve(workers.size());
  for (Worker& worker : workers) {
    threads.emplace_back([&worker] { worker.work(); });
  }
}

template <typename Clock>
int64_t nanos_on() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

bool check(Board& board) {
  const uint64_t wanted = ++board.checks_asked * board.workers;
  for (const auto end = std::chrono::steady_clock::now() + 5min; board.checks_done < wanted;) {
    if (std::chrono::steady_clock::now() > end) {
      throw std::runtime_error("a worker has stopped");
    }
    std::this_thread::sleep_for(10ms);
  }
  const bool is_whole =
      board.register_faults + board.memory_faults + board.disk_faults + board.clock_faults == 0;
  (is_whole ? std::cout : std::cerr) << R"({"vectors": ")" << widest_vectors() << R"(", "workers": )"
                                     << board.workers << R"(, "rounds": )" << board.rounds
                                     << R"(, "register_faults": )" << board.register_faults
                                     << R"(, "memory_faults": )" << board.memory_faults
                                     << R"(, "disk_faults": )" << board.disk_faults << R"(, "clock_faults": )"
                                     << board.clock_faults << R"(, "unix_nanos": )"
                                     << nanos_on<std::chrono::system_clock>() << R"(, "steady_nanos": )"
                                     << nanos_on<std::chrono::steady_clock>() << "}\n";
  return is_whole;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view command = argc == 2 ? argv[1] : "";
  if (command != "start" && command != "check") {
    std::cerr << "usage: ramet-probe start|check\nIt runs inside the VMs of `ramet selftest`.\n";
    return 2;
  }
  try {
    Board& board = open_board(command == "start" ? O_CREAT | O_EXCL : 0);
    if (command == "start") {
      start(board);
    }
    return check(board) ? 0 : 1;
  } catch (const std::exception& exception) {
    std::cerr << "ramet-probe: " << exception.what() << "\n";
    return 1;
  }
}
