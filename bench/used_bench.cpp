// The first command of a Debian guest that has done real work through many suspensions.

#include <iostream>

#include "debian_guests.h"

namespace ramet::testing {
namespace {

constexpr int kSuspensions = 20;

// A project in git, and a server for it that stays.
constexpr const char* kSetUp =
    "mkdir /srv/app && cd /srv/app && git init --quiet && git config user.name bench &&"
    " git config user.email bench@localhost && cp -r /usr/lib/python3.*/{json,logging} . &&"
    " systemd-run --quiet --same-dir python3 -m http.server 3000 &&"
    " curl --silent --retry 100 --retry-delay 1 --retry-connrefused --output /dev/null localhost:3000 && "
    "echo done";

// An edit, a build, 2 MB of a database's rows at random, a commit, and a request.
constexpr const char* kWork =
    "cd /srv/app && echo \"# $RANDOM\" >> json/tool.py && python3 -m compileall -qf json logging &&"
    " python3 -c 'import sqlite3; db = sqlite3.connect(\"/srv/rows.db\"); db.executescript(\""
    "create table if not exists rows (key integer unique, value); with recursive steps(step) as (select 1 "
    "union all"
    " select step + 1 from steps limit 2000) insert into rows select random(), randomblob(1000) from "
    "steps\")' &&"
    " git add . && git commit --quiet --message edit &&"
    " curl --silent --fail --output /dev/null localhost:3000/json/tool.py && echo done";

// QEMU's guest does the same work, and is saved once, to one flat file.
QemuImage use_on_qemu(const LinuxHost& host) {
  QemuPeer qemu(debian_on_qemu(host, Writes::kKept), make_memory_file("ram"));
  await_shell(qemu);
  await_quiet(qemu);
  require_answer(shell(qemu, kSetUp), "done");
  for (int round = 0; round < kSuspensions; ++round) {
    require_answer(shell(qemu, kWork), "done");
  }
  shell(qemu, "/bin/echo; sync");
  return qemu.stop_and_copy();
}

std::string use_on_ramet(const LinuxHost& host, Api& api) {
  std::string vm = host.node.create();
  require_answer(host.node.shell(vm, kSetUp), "done");
  for (int round = 0; round < kSuspensions; ++round) {
    require_answer(host.node.shell(vm, concat(kWork, round + 1 == kSuspensions ? "; /bin/echo; sync" : "")),
                   "done");
    suspend_and_settle(api, vm);
  }
  return vm;
}

}  // namespace

Figures compare_used(const LinuxHost& host) {
  Api api(host.node);
  const QemuImage image = use_on_qemu(host);
  const std::string vm = use_on_ramet(host, api);
  const std::string snapshot = host.node.snapshot(vm);
  Figure create{"create_to_first_output_well_used", "ms", "QEMU's restore", {}, {}, {0.5}};
  Figure wake{"wake_to_first_output_well_used", "ms", "QEMU's restore", {}, {}, {0.5}};
  for (int round = 0; round < kStarts; ++round) {
    const double restore = restore_and_echo(host, image);
    const auto [copy, time] = create_and_echo(api.client, snapshot);
    create.add(time, restore);
    host.node.ramet({"rm", copy});
    host.node.await_spare();
    wake.add(wake_and_echo(api.client, vm), restore);
    suspend_and_settle(api, vm);
  }
  require_answer(host.node.shell(vm, kWork), "done");
  return {create, wake};
}

void measure_used(const Report& report) {
  std::cerr << "a Debian guest that has built, served and filled a database through 20 suspensions\n";
  measure_on_linux_host(report, "used", Config().image, NodeSettings().default_memory_bytes);
}

}  // namespace ramet::testing
