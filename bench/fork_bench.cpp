// Times forks through the public API, beside bare_fork.cpp and QEMU.

#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>

#include "qemu_peer.h"
#include "ramet/node/host.h"
#include "ramet/tests/rig/in_thread.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 7;
constexpr int kSlowRounds = 3;
constexpr int kRewrites = 20;
constexpr std::array<uint32_t, 3> kCounts = {1, 10, 100};
constexpr std::array<uint64_t, 4> kSizes = {820 * kMiB, 2 * kGiB, 4 * kGiB, 8 * kGiB};

struct Times {
  Samples pause;
  Samples total;  // From the request until all forks run.
};

struct Rivals {
  Times ramet;
  Times bare;
  Times qemu;
};

using Series = std::map<uint64_t, Rivals>;

void fork_bare(uint64_t memory_bytes, uint32_t count, Times& times) {
  Program bare{{sibling_program("ramet-bare-fork"), sibling_program("ramet-freestanding"),
                concat(memory_bytes), concat(count)}};
  bare.errors = STDERR_FILENO;
  const Words nanos = lines_of(bare.run());
  times.pause.push_back(millis(std::chrono::nanoseconds(std::stoll(nanos.at(0)))));
  times.total.push_back(millis(std::chrono::nanoseconds(std::stoll(nanos.at(1)))));
}

// Each of its forks says "last 2".
FreestandingVm dirty_vm(Client& client, uint64_t memory_bytes = kGiB) {
  auto vm = FreestandingVm::create(client, memory_bytes);
  require_answer(vm.ask('W'), "wrote 1");
  require_answer(vm.ask('l'), "last 1");
  return vm;
}

void make_dirty(QemuPeer& qemu) {
  qemu.await_ready();
  require_answer(qemu.ask('W'), "wrote 1");
  require_answer(qemu.ask('l'), "last 1");
}

std::vector<FreestandingVm> fork_ramet(const FreestandingVm& parent, uint32_t count, Times& times) {
  const auto start = Clock::now();
  const auto forks = parent.fork(count);
  times.total.push_back(millis(Clock::now() - start));
  times.pause.push_back(millis(forks.pause));
  for (const FreestandingVm& fork : forks.vms) {
    require_answer(fork.ask('l'), "last 2");
  }
  return forks.vms;
}

void fork_qemu(const std::function<QemuImage()>& save, uint32_t count, Times& times) {
  const QemuMachine machine = QemuMachine::freestanding(kGiB);
  const auto start = Clock::now();
  const QemuImage image = save();
  std::vector<std::shared_future<std::unique_ptr<QemuPeer>>> forks;
  while (forks.size() < count) {
    forks.push_back(in_thread([&] { return std::make_unique<QemuPeer>(machine, image); }));
  }
  std::ranges::for_each(forks, [](const auto& fork) { fork.wait(); });
  times.total.push_back(millis(Clock::now() - start));
  times.pause.push_back(image.pause_millis);
  for (const auto& fork : forks) {
    require_answer(fork.get()->ask('l'), "last 2");
  }
}

Series measure_counts(const TestNode& node, Api& api) {
  QemuPeer qemu(QemuMachine::freestanding(kGiB), make_memory_file("ram"));
  make_dirty(qemu);
  Series series;
  for (int round = 0; round < kRounds; ++round) {
    for (const uint32_t count : kCounts) {
      fork_qemu([&] { return qemu.stop_and_copy(); }, count, series[count].qemu);
      fork_bare(kGiB, count, series[count].bare);
      require_answer(fork_ramet(dirty_vm(api.client), count, series[count].ramet).back().ask('c'), "good 1");
      remove_and_wait(node, api.client);
    }
  }
  return series;
}

Series measure_sizes(const TestNode& node, Api& api) {
  Series series;
  for (int round = 0; round < kSlowRounds; ++round) {
    for (const uint64_t size : kSizes) {
      fork_bare(size, 1, series[size].bare);
      fork_ramet(dirty_vm(api.client, size), 1, series[size].ramet);
      remove_and_wait(node, api.client);
    }
  }
  return series;
}

void require_userfaultfd() {
  if (!File(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC)))) {
    fail(ErrorCode::PERMISSION_DENIED,
         "QEMU's background snapshot needs userfaultfd: run this as root, or set the sysctl "
         "vm.unprivileged_userfaultfd to 1");
  }
}

Times fork_qemu_in_background() {
  Times times;
  for (int round = 0; round < kSlowRounds; ++round) {
    QemuPeer qemu(QemuMachine::freestanding(kGiB));
    make_dirty(qemu);
    fork_qemu([&] { return qemu.snapshot_in_background(); }, 1, times);
  }
  return times;
}

Figure measure_write_pass(const TestNode& node, Api& api, char order) {
  Figure pass{order == 'W' ? "write_pass_after_fork" : "write_pass_after_fork_in_order",
              "ms",
              "QEMU during a background snapshot",
              {},
              {},
              {1}};
  for (int round = 0; round < kSlowRounds; ++round) {
    {
      QemuPeer qemu(QemuMachine::freestanding(kGiB));
      make_dirty(qemu);
      qemu.snapshot_in_background([&] {
        pass.peer_values.push_back(millis_of([&] { require_answer(qemu.ask(order), "wrote 2"); }));
      });
    }
    const FreestandingVm parent = dirty_vm(api.client);
    const FreestandingVm fork = parent.fork(1).vms.front();
    pass.values.push_back(millis_of([&] { require_answer(parent.ask(order), "wrote 2"); }));
    require_answer(fork.ask('c'), "good 1");
    remove_and_wait(node, api.client);
  }
  return pass;
}

// Each fork lives until the next, so the parent has to copy every page. Returns the last few pauses.
Samples pauses_between_rewrites(const TestNode& node, Api& api) {
  const FreestandingVm parent = dirty_vm(api.client);
  Times times;
  for (int pass = 1; pass < kRewrites + kSlowRounds; ++pass) {
    const FreestandingVm fork = fork_ramet(parent, 1, times).front();
    require_answer(parent.ask('W'), concat("wrote ", pass + 1));
    require_answer(fork.ask('c'), concat("good ", pass));
    fork.remove();
  }
  remove_and_wait(node, api.client);
  return {times.pause.end() - kSlowRounds, times.pause.end()};
}

Samples divided(Samples samples, double divisor) {
  std::ranges::for_each(samples, [=](double& sample) { sample /= divisor; });
  return samples;
}

Figures compare_counts(const Series& counts, const Times& background) {
  Figures figures;
  for (const auto& [count, times] : counts) {
    const std::string pause = concat("pause_", count, "_way");
    const std::string total = concat("all_running_", count, "_way");
    const bool background_wins = count == 1 && median(background.total) < median(times.qemu.total);
    const double share_of_qemu = count == 1 ? 0.05 : 0.1;
    figures.insert(
        figures.end(),
        {{pause, "ms", "bare program", times.ramet.pause, times.bare.pause, {2}},
         {pause, "ms", "QEMU's stop and copy", times.ramet.pause, times.qemu.pause, {0.01}},
         {total, "ms", "bare program", times.ramet.total, times.bare.total, {count == 100 ? 2.0 : 0}},
         {total,
          "ms",
          "QEMU's best",
          times.ramet.total,
          background_wins ? background.total : times.qemu.total,
          {count == 10 ? 0 : share_of_qemu}}});
  }
  const Times& one = counts.at(1).ramet;
  figures.insert(figures.end(),
                 {{"pause_1_way", "ms", "QEMU's background snapshot", one.pause, background.pause},
                  {"all_running_1_way", "ms", "QEMU's background snapshot", one.total, background.total},
                  {"time_per_fork_of_100", "ms", "of 10", divided(counts.at(100).ramet.total, 100),
                   divided(counts.at(10).ramet.total, 10), kNoFasterThanTheWork}});
  return figures;
}

Figures compare_sizes(const Series& sizes) {
  const auto per_gib = [&](uint64_t size) {
    return divided(sizes.at(size).ramet.total, static_cast<double>(size) / kGiB);
  };
  const Rivals& largest = sizes.at(kSizes.back());
  return {{"pause_8_gib", "ms", "bare program", largest.ramet.pause, largest.bare.pause, {3}},
          {"fork_time_per_gib_of_8", "ms", "of 0.8", per_gib(kSizes.back()), per_gib(kSizes.front()),
           kNoFasterThanTheWork}};
}

void plot(const Series& counts, const Series& sizes) {
  const TemporaryDirectory directory;
  std::ofstream table(directory / "medians");
  for (const Series* series : {&counts, &sizes}) {
    for (const auto& [key, rivals] : *series) {
      table << key;
      for (const Times* times : {&rivals.ramet, &rivals.bare, &rivals.qemu}) {
        table << (times->pause.empty() ? "" : concat(" ", median(times->pause), " ", median(times->total)));
      }
      table << "\n";
    }
    table << "\n" << std::endl;
  }
  Program gnuplot{{"gnuplot", "-c", RAMET_SOURCE_DIR "/bench/forks.gnuplot", directory / "medians"}};
  gnuplot.errors = STDERR_FILENO;
  std::ofstream(output_path("forks.svg")) << gnuplot.run();
}

}  // namespace

void measure_forks(const Report& report) {
  require_userfaultfd();
  std::cerr << "forks of a freestanding guest with dirty RAM; their plot goes to "
            << output_path("forks.svg").string() << "\n";
  const TestNode node(TestNode::with_freestanding_guest());
  const std::string where = host_of(node);
  Api api(node);
  const Series counts = measure_counts(node, api);
  report.print_all(compare_counts(counts, fork_qemu_in_background()), where);
  const Series sizes = measure_sizes(node, api);
  report.print_all(compare_sizes(sizes), where);
  plot(counts, sizes);
  report.print_all({measure_write_pass(node, api, 'W'), measure_write_pass(node, api, 'w')}, where);
  report.print({"pause_20th_fork",
                "ms",
                "bare program's first",
                pauses_between_rewrites(node, api),
                counts.at(1).bare.pause,
                {3}},
               where);
}

}  // namespace ramet::testing
