// Runs real nodes and their command line, for tests and benchmarks.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "ramet/actors/host/system/program.h"
#include "ramet/api/client/client.h"
#include "ramet/schema/error.h"
#include "ramet/schema/size.h"

namespace ramet::testing {

using Words = std::vector<std::string>;

class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const fs::path& parent = fs::temp_directory_path());
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  [[nodiscard]] const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

struct Result {
  int code = 0;
  std::string out;
  std::string err;
};

// A program that runs beside the test, with its output collected. It is killed if nobody waits for it.
class Background {
 public:
  // A descriptor for `output` takes the standard output instead.
  explicit Background(Words argv, std::string_view input = "", int output = -1);
  Background(const Background&) = delete;
  ~Background();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] std::string output_so_far() const { return out_.read_all(); }
  Result wait();

 private:
  File out_;
  File err_;
  pid_t pid_ = 0;
};

// Throws if the program fails.
std::string output_of(const Words& argv);

// Polls until the condition holds, and throws if that takes longer than even the emulated host needs.
void eventually(const std::string& what, const std::function<bool()>& condition);

Words lines_of(const std::string& text);
bool is_alive(pid_t pid);

// The processes whose environment has this NAME=VALUE.
std::vector<pid_t> processes_with(const std::string& variable);
std::string process_name(pid_t pid);

// A node in a home of its own, driven through the command line. In the end its VMs are deleted and it is
// ended.
class TestNode {
 public:
  // Guests whose commands run on the host itself, behind the real control and agent protocols.
  static std::string with_test_vmm();

  // On this host's KVM, whatever its kind, or in the emulated host if it has none.
  static std::string with_freestanding_guest(
      std::string_view admission = "\n[admission]\novercommit = 1000\n");

  // Doesn't start it yet.
  explicit TestNode(const std::string& config, const fs::path& parent_of_home = fs::temp_directory_path());
  ~TestNode();

  [[nodiscard]] const fs::path& home() const { return home_.path(); }

  // From now on, the node and all that it starts see the host through tests/doubles/host_shim.cpp.
  void use_shim();
  void drop_shim() { variables_.clear(); }
  [[nodiscard]] fs::path shim() const { return home() / "shim"; }

  // From now on, its commands run behind this prefix, such as that of a network namespace.
  void run_within(Words prefix) { prefix_ = std::move(prefix); }
  [[nodiscard]] Words within(const Words& argv) const;

  [[nodiscard]] Words command(const Words& arguments) const;
  [[nodiscard]] Result run(const Words& arguments, std::string_view input = "") const;
  [[nodiscard]] Result run_with_token(const std::string& secret, const Words& arguments) const;

  // These throw if the command fails.
  std::string ramet(const Words& arguments) const;
  void up() const;  // With RAMET_TEST_NODES, as the first node of a local cluster of that size.
  [[nodiscard]] std::string create(Words options = {}) const;
  [[nodiscard]] Words fork(const std::string& vm, int count = 1) const;
  [[nodiscard]] std::string snapshot(const std::string& vm, Words options = {}) const;
  [[nodiscard]] Words list(Words options = {}) const;
  [[nodiscard]] nlohmann::json inspect(const std::string& vm) const;
  [[nodiscard]] std::string state(const std::string& vm) const { return inspect(vm).at("state"); }

  // For a command that prints one line.
  [[nodiscard]] std::string value(const Words& arguments) const;

  // Returns the script's output, without its last line break.
  std::string shell(const std::string& vm, const std::string& script) const;

  // The events so far but updates, each as "KIND STATE CAUSE", that concern this VM.
  [[nodiscard]] Words history(const std::string& vm) const;

  void remove_all_vms() const;
  void remove_own_vms(const std::string& node_id) const;
  void remove_all_snapshots() const;
  [[nodiscard]] pid_t pid() const;

  // The most that the node's process has had resident, also inside an emulated host.
  [[nodiscard]] uint64_t peak_memory_bytes() const;

  // The VMM that waits for the next VM, or 0.
  [[nodiscard]] pid_t spare() const;
  void await_spare() const;
  void kill(int signal) const;
  [[nodiscard]] size_t count_files(const char* directory) const;

 private:
  TemporaryDirectory home_;
  Words prefix_;
  Words variables_;
};

// A connection to a node's API, with the event loop that it needs.
struct Api {
  explicit Api(const Target& target) : client(io, target) {}
  explicit Api(const TestNode& node) : Api(Target{node.home()}) {}

  [[nodiscard]] Message<api::NodeInfo> node_info();

  // Until no snapshot is being written, and no layer merged.
  void wait_until_settled();

  // Those after the cursor, which is moved on. An empty one begins with the oldest.
  std::vector<Message<api::Event>> events_after(std::string& cursor);

  kj::AsyncIoContext io = kj::setupAsyncIo();
  Client client;
};

}  // namespace ramet::testing
