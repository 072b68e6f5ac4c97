// A fresh Debian guest's first command, its speed, and what an idle fork of it takes.

#include <fstream>
#include <iostream>
#include <thread>

#include "debian_guests.h"
#include "ramet/actors/host/system/proc_sizes.h"
#include "ramet/node/host.h"
#include "ramet/schema/id.h"

namespace ramet::testing {
namespace {

constexpr int kExecRounds = 5;
constexpr int kExecsPerRound = 21;
constexpr int kWorkRounds = 15;
constexpr int kIdleForks = 8;
constexpr std::chrono::seconds kIdleTime{30};

QemuImage boot_and_save(const LinuxHost& host) {
  QemuPeer qemu(debian_on_qemu(host, Writes::kKept), make_memory_file("ram"));
  await_shell(qemu);
  await_quiet(qemu);
  return qemu.stop_and_copy();
}

Figures measure_first_command(const LinuxHost& host, Api& api, const QemuImage& image) {
  std::ignore = host.node.create();
  remove_and_wait(host.node, api.client);
  Figure create{"create_to_first_output", "ms", "QEMU's restore", {}, {}, {0.5}};
  Figure wake{"wake_to_first_output", "ms", "QEMU's restore", {}, {}, {0.5}};
  for (int round = 0; round < kStarts; ++round) {
    const double restore = restore_and_echo(host, image);
    const auto [vm, time] = create_and_echo(api.client, "");
    create.add(time, restore);
    suspend_and_settle(api, vm);
    wake.add(wake_and_echo(api.client, vm), restore);
    remove_and_wait(host.node, api.client);
  }
  return {create, wake};
}

// The node keeps its pool from here on.
Figure measure_pool(const LinuxHost& host, Api& before, const QemuImage& image) {
  host.node.ramet({"down"});
  const Config config = load_config(host.node.home(), {});
  NodeSettings settings = complete_settings(config);
  settings.pool_vms = 1;
  replace_file(host.node.home() / "ramet.toml", to_toml(settings, {}, config.log_level));
  host.node.up();
  Client client(before.io, Target{host.node.home()});
  Figure create{"create_from_the_pool_to_first_output", "ms", "QEMU's restore"};
  std::ignore = host.node.create();
  for (int round = 0; round < kStarts; ++round) {
    host.node.remove_all_vms();
    eventually("a VM was ready",
               [&] { return client.call(client.node().infoRequest()).getInfo().getReadyVms() == 1; });
    const double restore = restore_and_echo(host, image);
    create.add(create_and_echo(client, "").second, restore);
  }
  return create;
}

Figure measure_exec(const LinuxHost& host, Api& api, const std::string& vm) {
  Figure figure{"exec_true", "ms", "a shell in the guest", {}, {}, {2}};
  const std::string timed =
      concat("for _ in {1..", kExecsPerRound,
             "}; do start=${EPOCHREALTIME/./}; /bin/true || exit;"
             " times+=($((${EPOCHREALTIME/./} - start))); done; printf '%s\\n' ${times[@]}");
  auto client = api.client.vm(vm);
  for (int round = 0; round < kExecRounds; ++round) {
    for (const std::string& micros : lines_of(host.node.shell(vm, timed))) {
      figure.add(millis_of([&] { exec(api.client, client, {"/bin/true"}, ""); }), std::stod(micros) / 1000);
    }
  }
  return figure;
}

// Prints how often the work can be done in 1,000 seconds, judging by one.
std::string rate_of(const char* work) {
  return concat(
      "start=${EPOCHREALTIME/./}; for ((count = 0; (time = ${EPOCHREALTIME/./} - start) < 10**6; ++count)); "
      "do ",
      work, " || exit; done; echo $((count * 10**9 / time))");
}

// The two guests take turns, after one turn to get warm.
Figures measure_work(const LinuxHost& host, const std::string& vm, QemuPeer& qemu, const char* when) {
  Figures figures;
  for (const auto& [name, work] :
       {std::pair("cpu", "for ((step = 0; step < 100; ++step)); do :; done"),
        {"memory", "dd if=/dev/zero of=/dev/shm/work bs=1M count=128 conv=notrunc status=none"}}) {
    Figure figure{concat(name, "_work_", when), "/s", "QEMU", {}, {}, {.at_least = 0.95}};
    for (int round = 0; round <= kWorkRounds; ++round) {
      const double ours = std::stod(host.node.shell(vm, rate_of(work))) / 1000;
      const double theirs = std::stod(shell(qemu, rate_of(work))) / 1000;
      if (round > 0) {
        figure.add(ours, theirs);
      }
    }
    figures.push_back(figure);
  }
  return figures;
}

Figures measure_running(const LinuxHost& host, Api& api) {
  const std::string vm = host.node.create();
  Figures figures = {measure_exec(host, api, vm)};
  QemuPeer qemu(debian_on_qemu(host, Writes::kDropped));
  await_shell(qemu);
  await_quiet(qemu);
  std::ranges::copy(measure_work(host, vm, qemu, "before_a_fork"), std::back_inserter(figures));
  const std::string fork = host.node.fork(vm).front();
  api.wait_until_settled();
  std::ranges::copy(measure_work(host, fork, qemu, "in_a_fork"), std::back_inserter(figures));
  remove_and_wait(host.node, api.client);
  return figures;
}

struct Footprint {
  double guest_mib = 0;
  double own_mib = 0;
  double tables_mib = 0;
};

double mib_in(const std::string& path, const std::string& label) {
  return static_cast<double>(read_proc_size(path, label)) / kMiB;
}

// Of all VMMs. A shared page counts once, and guest RAM is what is kept from core dumps.
Footprint measure_footprint(Api& api) {
  api.wait_until_settled();
  Footprint footprint{.tables_mib = mib_in("/proc/meminfo", "SecPageTables:")};
  const auto listed = api.client.call(api.client.tenant().listVmsRequest());
  for (const auto vm : listed.getVms()) {
    footprint.tables_mib += mib_in(concat("/proc/", vm.getVmmPid(), "/status"), "VmPTE:");
    std::ifstream mappings(concat("/proc/", vm.getVmmPid(), "/smaps"));
    double mib = 0;
    for (std::string line; std::getline(mappings, line);) {
      if (line.starts_with("Pss:")) {
        mib = std::stod(line.substr(line.find(' '))) * kKiB / kMiB;
      } else if (line.starts_with("VmFlags:")) {
        (line.find(" dd") == std::string::npos ? footprint.own_mib : footprint.guest_mib) += mib;
      }
    }
  }
  return footprint;
}

Figures measure_idle_forks(const LinuxHost& host, Api& api) {
  const std::string vm = host.node.create();
  exec(api.client, api.client.vm(vm), {"/bin/true"}, "");
  const Footprint before = measure_footprint(api);
  for (const std::string& fork : host.node.fork(vm, kIdleForks)) {
    exec(api.client, api.client.vm(fork), {"/bin/true"}, "");
  }
  std::this_thread::sleep_for(kIdleTime);
  const Footprint after = measure_footprint(api);
  const double guest = (after.guest_mib - before.guest_mib) / kIdleForks;
  const double own = (after.own_mib - before.own_mib) / kIdleForks;
  const double tables = (after.tables_mib - before.tables_mib) / kIdleForks;
  remove_and_wait(host.node, api.client);
  return {{"idle_debian_fork_memory", "MiB", "target", {guest + own + tables}, {4}, {1}},
          {"of_that_the_vmm_and_page_tables", "MiB", "target", {own + tables}, {3}, {1}}};
}

}  // namespace

Figures compare_debian(const LinuxHost& host) {
  Api api(host.node);
  const QemuImage image = boot_and_save(host);
  Figures figures = measure_first_command(host, api, image);
  for (const auto& measure : {measure_running, measure_idle_forks}) {
    std::ranges::copy(measure(host, api), std::back_inserter(figures));
  }
  figures.push_back(measure_pool(host, api, image));
  return figures;
}

void measure_debian(const Report& report) {
  std::cerr << "a Debian guest's first command, its speed and its idle forks\n";
  measure_on_linux_host(report, "debian", Config().image, NodeSettings().default_memory_bytes);
}

}  // namespace ramet::testing
