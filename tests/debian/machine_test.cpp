#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/working_copy.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "The guest is a healthy Debian 13, with its tools, its disk and no timers",
                 "[debian][basics]") {
  const std::string vm = node.create();
  CHECK(node.shell(vm, ". /etc/os-release; echo $VERSION_ID; systemctl is-system-running") == "13\nrunning");
  CHECK(lines_of(node.shell(vm, "type -P bash ps sudo git curl python3 sshd")).size() == 7);
  CHECK(std::stoi(node.shell(vm, "df --output=size -BM / | tail -1")) > 950);
  CHECK(node.shell(vm, "cat /sys/class/misc/hw_random/rng_current; head -c 64 /dev/hwrng | wc -c") ==
        "virtio_rng.0\n64");
  CHECK(node.shell(vm, "systemctl list-timers --no-legend | wc -l") == "0");
  // The template has done all of udev's work.
  CHECK(node.shell(vm, "udevadm settle --timeout 0 && pgrep --count udev-worker; true") == "0");
  CHECK(node.ramet({"logs", vm}) == containing("Linux version"));
  CHECK(node.run({"create", "--disk", "100M"}).err == containing("needs a disk of at least"));
}

TEST_CASE_METHOD(Debian, "The log gives each line's level once, also from the emulated host",
                 "[debian][basics]") {
  const std::string created = node.create() + " created";
  const auto log = [&] { return read_file(node.home() / "node.log"); };
  eventually("it was logged", [&] { return log().find(created) != std::string::npos; });
  CHECK(log().find("info: emulated host: info:") == std::string::npos);
}

TEST_CASE_METHOD(Debian, "git runs in its jail, also in the emulated host", "[debian][basics]") {
  host_repository(node, "jailed", "hello");
  CHECK(node.ramet({"repo", "show", "jailed", "file"}) == "hello");
}

TEST_CASE_METHOD(Debian, "A guest reboots with its disk and its name, and powers off", "[debian]") {
  const std::string vm = node.create();
  const std::string first_boot =
      node.shell(vm, "echo kept > /root/file; cat /proc/sys/kernel/random/boot_id");
  std::ignore = node.run({"exec", vm, "--", "reboot"});
  eventually("its kernel booted again", [&] {
    const std::string log = node.ramet({"logs", vm});
    return log.find("Linux version", log.find("reboot: Restarting system")) != std::string::npos;
  });
  CHECK(node.shell(vm, "cat /proc/sys/kernel/random/boot_id") != first_boot);
  CHECK(node.shell(vm, "hostname; cat /root/file") == vm + "\nkept");

  std::ignore = node.run({"exec", vm, "--", "poweroff"});
  eventually("it stopped", [&] { return node.state(vm) != "running"; });
  CHECK(node.state(vm) == "stopped");
  CHECK(node.inspect(vm)["cause"] == "guest");
}

TEST_CASE_METHOD(Debian,
                 "`ramet reboot` boots a new kernel on the same disk, even of an ephemeral VM that slept",
                 "[debian]") {
  const std::string vm = node.create({"--persistence", "ephemeral"});
  const std::string first_boot =
      node.shell(vm, "echo unflushed > /root/file; touch /dev/shm/file; cat /proc/sys/kernel/random/boot_id");
  node.ramet({"suspend", vm});

  node.ramet({"reboot", vm});

  CHECK(node.state(vm) == "running");
  CHECK(node.shell(vm, "cat /proc/sys/kernel/random/boot_id") != first_boot);
  CHECK(node.shell(vm, "hostname; cat /root/file; ls /dev/shm") == vm + "\nunflushed");
}

TEST_CASE_METHOD(Debian, "A VM's work survives the death of its node", "[debian]") {
  const std::string vm = node.create();
  node.shell(vm, "echo ram > /dev/shm/file");
  node.kill(SIGKILL);
  node.up();
  CHECK(node.shell(vm, "cat /dev/shm/file") == "ram");
}

}  // namespace
}  // namespace ramet::testing
