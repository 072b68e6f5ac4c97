#include "ramet/vmm/guest/linux_system.h"

#include <linux/random.h>
#include <sys/ioctl.h>
#include <sys/timex.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <functional>
#include <iostream>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/vmm/guest/host_key.h"

namespace ramet::guest {
namespace {

constexpr const char* kHostKey = "/etc/ssh/ssh_host_ed25519_key";

// Has the VM's name once its whole identity is on the disk.
constexpr const char* kIdentityMark = "/var/lib/ramet-identity";

// In place, which works on a full disk too.
void overwrite(const fs::path& path, std::string_view content, mode_t mode = 0644) {
  const File file = File::open(path, O_WRONLY | O_CREAT, mode);
  file.write_at(0, bytes_of(content));
  check(::ftruncate(file.get(), static_cast<off_t>(content.size())), "trim ", path);
}

std::string first_line(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

void renew_machine_id() {
  const fs::path journals = "/var/log/journal";
  const std::string old_id = first_line("/etc/machine-id");
  const std::string new_id = random_hex(16);
  overwrite("/etc/machine-id", new_id + "\n");
  // journald goes on writing where it began, and journalctl looks under the new id.
  if (!old_id.empty() && fs::exists(journals / old_id)) {
    fs::create_directory_symlink(fs::canonical(journals / old_id), journals / new_id);
  }
}

// Programs that don't use glibc's name service, such as static ones, look only here and in DNS.
void renew_hosts(const std::string& name) {
  constexpr std::string_view kOwnAddress = "127.0.1.1";
  std::string hosts;
  std::ifstream old("/etc/hosts");
  for (std::string line; std::getline(old, line);) {
    hosts += line.starts_with(concat(kOwnAddress, "\t")) ? "" : line + "\n";
  }
  overwrite("/etc/hosts", concat(hosts, kOwnAddress, "\t", name, "\n"));
}

void sync_identity(const std::string& name) {
  const std::string public_key = concat(kHostKey, ".pub");
  for (const char* path :
       {"/etc/hostname", "/etc/hosts", "/etc/machine-id", kHostKey, public_key.c_str(), "/etc/ssh"}) {
    const File file(::open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    ::fsync(file.get());
  }
  overwrite(kIdentityMark, name + "\n");
  ::fsync(File::open(kIdentityMark).get());
}

void renew_host_key() {
  const std::string public_path = concat(kHostKey, ".pub");
  fs::remove(kHostKey);
  fs::remove(public_path);
  const HostKey key = HostKey::generate();
  overwrite(kHostKey, key.private_file, 0600);
  overwrite(public_path, key.public_file);
  pid_t daemon = 0;
  if (std::ifstream("/run/sshd.pid") >> daemon && first_line(concat("/proc/", daemon, "/comm")) == "sshd") {
    ::kill(daemon, SIGHUP);
  }
}

// The guest's owner may have removed or locked any of these files, and the VM must still be usable.
void attempt(const char* what, const std::function<void()>& step) {
  try {
    step();
  } catch (...) {
    std::cerr << "cannot renew " << what << ": " << current_failure().message << "\n";
  }
}

}  // namespace

void LinuxSystem::set_clock(int64_t unix_nanos) {
  const timespec time = to_timespec(unix_nanos);
  check(::clock_settime(CLOCK_REALTIME, &time), "set the clock");
}

void LinuxSystem::slew_clock(int64_t nanos) {
  timex adjustment{};
  adjustment.modes = ADJ_OFFSET_SINGLESHOT;
  adjustment.offset = nanos / 1000;
  check(::adjtimex(&adjustment), "slew the clock");
}

void LinuxSystem::reseed(Bytes entropy) {
  struct {
    int bit_count;
    int byte_count;
    std::array<uint8_t, 64> bytes;
  } pool{};
  pool.byte_count = static_cast<int>(std::min(entropy.size(), pool.bytes.size()));
  pool.bit_count = pool.byte_count * 8;
  std::copy_n(entropy.begin(), pool.byte_count, pool.bytes.begin());
  const File random = File::open("/dev/urandom", O_WRONLY);
  check(::ioctl(random.get(), RNDADDENTROPY, &pool), "add entropy");
  check(::ioctl(random.get(), RNDRESEEDCRNG), "reseed the random generator");
}

void LinuxSystem::rename(const std::string& name) {
  if (name != name_) {
    renew_identity(name);
  }
}

void LinuxSystem::complete_identity(const std::string& name) {
  if (name != name_ && name != first_line(kIdentityMark)) {
    renew_identity(name);
  }
}

void LinuxSystem::renew_identity(const std::string& name) {
  name_ = name;
  check(::sethostname(name.data(), name.size()), "set the host name");
  attempt("/etc/hostname", [&] { overwrite("/etc/hostname", name + "\n"); });
  attempt("/etc/hosts", [&] { renew_hosts(name); });
  attempt("the machine id", renew_machine_id);
  if (std::error_code unreadable; fs::exists("/etc/ssh", unreadable)) {
    attempt("the SSH host key", renew_host_key);
  }
  // No start waits for the disk. If the power is cut first, the next boot finds no mark.
  syncing_ = std::jthread([name, earlier = std::move(syncing_)]() mutable {
    earlier = {};
    attempt(kIdentityMark, [&] { sync_identity(name); });
  });
}

void LinuxSystem::settle() {
  await_boot();
  syncing_ = {};
  ::sync();
}

}  // namespace ramet::guest
