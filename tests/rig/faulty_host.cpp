#include "ramet/tests/rig/faulty_host.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <map>

#include "ramet/schema/id.h"

namespace ramet::testing {
namespace {

std::string inode_of(const fs::path& path) {
  struct stat status{};
  check(::stat(path.c_str(), &status), "look at ", path);
  return std::to_string(status.st_ino);
}

std::string read_if_there(const fs::path& path) {
  return fs::exists(path) ? read_file(path) : "";
}

// Any of the pages that were written since the sync may have reached the disk. A log's do so in order.
std::string after_crash(std::string synced, const std::string& written, bool is_log,
                        std::mt19937_64& random) {
  if (is_log) {
    return written.size() > synced.size()
               ? written.substr(0, synced.size() + random() % (written.size() - synced.size() + 1))
               : synced;
  }
  if (random() % 2 == 0) {
    synced.resize(written.size());
  }
  for (size_t offset = 0; offset < std::min(synced.size(), written.size()); offset += kPageBytes) {
    if (const size_t size = std::min({kPageBytes, synced.size() - offset, written.size() - offset});
        random() % 2 == 0) {
      synced.replace(offset, size, written, offset, size);
    }
  }
  return synced;
}

}  // namespace

FaultyHost::FaultyHost(TestNode& node) : node_(node) {
  node.use_shim();
  clear_records();
  std::ofstream(node.shim() / "faults") << std::string(sizeof(FaultPlan), 0);
  void* plan = ::mmap(nullptr, sizeof(FaultPlan), PROT_READ | PROT_WRITE, MAP_SHARED,
                      File::open(node.shim() / "faults", O_RDWR).get(), 0);
  check(plan == MAP_FAILED ? -1 : 0, "map the plan");
  plan_ = static_cast<FaultPlan*>(plan);
}

FaultyHost::~FaultyHost() {
  plan_->steps_left = 0;
  plan_->has_struck = false;
  ::munmap(plan_, sizeof(FaultPlan));
}

void FaultyHost::arm(Fault fault, int64_t step) {
  plan_->has_struck = false;
  plan_->fault = fault;
  plan_->steps_left = step;
}

std::optional<FaultyHost::Strike> FaultyHost::disarm() {
  if (plan_->steps_left.exchange(0) > 0) {
    return std::nullopt;
  }
  eventually("the fault was reported", [&] { return plan_->has_struck.load(); });
  plan_->has_struck = plan_->fault == Fault::kHostCrash;
  return Strike{plan_->fault, plan_->victim.data(), plan_->step.data()};
}

std::vector<pid_t> FaultyHost::processes() const {
  return processes_with("RAMET_SHIM=" + node_.shim().string());
}

bool FaultyHost::has_only_node_and_spare() const {
  const pid_t spare = node_.spare();
  return std::ranges::all_of(processes(), [&](pid_t pid) {
    return pid == node_.pid() || (spare != 0 && ::getsid(pid) == ::getsid(spare));
  });
}

void FaultyHost::reboot(uint64_t seed) {
  plan_->fault = Fault::kHostCrash;
  plan_->has_struck = true;
  eventually("all its processes had ended", [&] {
    const std::vector<pid_t> alive = processes();
    for (const pid_t pid : alive) {
      ::kill(pid, SIGKILL);
    }
    return alive.empty();
  });
  std::mt19937_64 random(seed);
  const bool keep_some = random() % 2 == 0;
  for (const char* directory : {"catalog", "files"}) {
    forget_unsynced(node_.home() / directory, random, keep_some);
  }
  clear_records();
  plan_->has_stale_pages = false;
  for (const char* directory : {"catalog", "files"}) {
    take_as_synced(node_.home() / directory);
  }
  // A VMM that is still dying may hold its socket, and none of this was synced.
  fs::remove_all(node_.home() / "run");
  std::ofstream(node_.shim() / "boot_id") << random_hex(18) << "\n";
  plan_->has_struck = false;
}

void FaultyHost::clear_records() const {
  for (const char* directory : {"synced", "links", "stale"}) {
    fs::remove_all(node_.shim() / directory);
    fs::create_directory(node_.shim() / directory);
  }
}

void FaultyHost::forget_unsynced(const fs::path& directory, std::mt19937_64& random, bool keep_some) const {
  std::map<std::string, std::pair<std::string, fs::path>> entries;  // By name: the inode, and a way to it.
  std::istringstream listing(read_if_there(node_.shim() / "synced" / inode_of(directory)));
  for (std::string inode, name; listing >> inode >> name;) {
    entries[name] = {inode, node_.shim() / "links" / inode};
  }
  if (keep_some && random() % 2 == 0) {
    entries.clear();
    for (const auto& entry : fs::directory_iterator(directory)) {
      entries[entry.path().filename()] = {inode_of(entry.path()), entry.path()};
    }
  }
  std::map<std::string, std::string> contents;
  for (const auto& [name, entry] : entries) {
    const std::string synced = read_if_there(node_.shim() / "synced" / entry.first);
    contents[name] = keep_some ? after_crash(synced, read_if_there(entry.second),
                                             directory.filename() == "catalog", random)
                               : synced;
  }
  fs::remove_all(directory);
  fs::create_directory(directory);
  for (const auto& [name, content] : contents) {
    std::ofstream(directory / name) << content;
  }
}

void FaultyHost::take_as_synced(const fs::path& directory) const {
  std::ofstream listing(node_.shim() / "synced" / inode_of(directory));
  for (const auto& entry : fs::directory_iterator(directory)) {
    const std::string inode = inode_of(entry.path());
    fs::create_hard_link(entry.path(), node_.shim() / "links" / inode);
    fs::copy_file(entry.path(), node_.shim() / "synced" / inode);
    listing << inode << " " << entry.path().filename().string() << "\n";
  }
}

}  // namespace ramet::testing
