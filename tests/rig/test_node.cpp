#include "ramet/tests/rig/test_node.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <thread>

#include "ramet/node/host.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet::testing {
namespace {

File file_in_memory(std::string_view content = "") {
  File file = make_memory_file("test");
  file.write_at(0, bytes_of(content));
  return file;
}

std::string chomp(std::string text) {
  if (text.ends_with('\n')) {
    text.pop_back();
  }
  return text;
}

}  // namespace

TemporaryDirectory::TemporaryDirectory(const fs::path& parent) {
  std::string name = parent / "ramet-test.XXXXXX";
  check(::mkdtemp(name.data()) == nullptr ? -1 : 0, "make a temporary directory");
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

Background::Background(Words argv, std::string_view input, int output)
    : out_(file_in_memory()), err_(file_in_memory()) {
  const File in = file_in_memory(input);
  pid_ = Program{std::move(argv), in.get(), output < 0 ? out_.get() : output, err_.get()}.start();
}

Background::~Background() {
  if (pid_ != 0) {
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
}

Result Background::wait() {
  const int status = wait_for_process(std::exchange(pid_, 0));
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), out_.read_all(), err_.read_all()};
}

std::string output_of(const Words& argv) {
  const Result result = Background(argv).wait();
  if (result.code != 0) {
    fail(ErrorCode::INTERNAL, argv.front(), " has failed: ", result.err);
  }
  return result.out;
}

void eventually(const std::string& what, const std::function<bool()>& condition) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + 280s * RAMET_SLOWNESS;
  for (auto pause = 1ms; !condition(); pause = std::min(2 * pause, 500ms)) {
    if (std::chrono::steady_clock::now() > deadline) {
      fail(ErrorCode::DEADLINE_EXCEEDED, "it never happened that ", what);
    }
    std::this_thread::sleep_for(pause);
  }
}

Words lines_of(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(line);
  }
  return lines;
}

bool is_alive(pid_t pid) {
  std::string status;
  std::getline(std::ifstream(concat("/proc/", pid, "/stat")), status);
  return !status.empty() && status.find(") Z ") == std::string::npos;
}

std::vector<pid_t> processes_with(const std::string& variable) {
  std::vector<pid_t> found;
  for (const auto& entry : fs::directory_iterator("/proc")) {
    const pid_t pid = std::atoi(entry.path().filename().c_str());
    std::ostringstream variables;
    if (pid > 0 && variables << std::ifstream(entry.path() / "environ").rdbuf() &&
        variables.str().find(variable + '\0') != std::string::npos) {
      found.push_back(pid);
    }
  }
  return found;
}

std::string process_name(pid_t pid) {
  std::string name;
  std::getline(std::ifstream(concat("/proc/", pid, "/comm")), name);
  return name;
}

std::string TestNode::with_test_vmm() {
  return concat("[host]\nmode = 'kvm'\nkvm_device = '/dev/null'\nvmm = ", sibling_program("ramet-test-vmm"),
                "\n[guest]\nimage = ''\nkernel = '/dev/null'\n[defaults]\nmemory = '128M'\n");
}

std::string TestNode::with_freestanding_guest(std::string_view admission) {
  const bool has_kvm = probe_kvm("/dev/kvm").kind != KvmSupport::Kind::kNone;
  return concat("[host]\nmode = '", has_kvm ? "kvm" : "emulated",
                "'\n[guest]\nimage = ''\nready_text = \"ready 0\\n\"\nkernel = ",
                sibling_program("ramet-freestanding"), "\n", admission);
}

TestNode::TestNode(const std::string& config, const fs::path& parent_of_home) : home_(parent_of_home) {
  std::ofstream(home() / "ramet.toml") << config;
}

TestNode::~TestNode() {
  try {
    // VMs outlive a node that a test has killed, and only a node can end them.
    if (fs::exists(home() / "run") && count_files("run") > 0) {
      up();
    }
    if (connect_to(home() / "ramet.sock")) {
      remove_all_vms();
      ramet({"down"});
    } else if (fs::exists(home() / "cluster")) {
      ramet({"down"});
    }
  } catch (...) {
    std::cerr << "cannot clean up " << home() << ": " << current_failure().message << "\n";
    std::abort();
  }
}

void TestNode::use_shim() {
  fs::create_directories(shim());
  // The shim works with files, which a jailed VMM doesn't have. The emulated host's VMMs don't see it.
  if (const std::string config = read_file(home() / "ramet.toml");
      config.find("mode = 'kvm'") != std::string::npos && config.find("[jail]") == std::string::npos) {
    std::ofstream(home() / "ramet.toml", std::ios::app) << "\n[jail]\nenabled = false\n";
  }
  variables_ = {"LD_PRELOAD=" + sibling_program("libramet-host-shim.so").string(),
                "RAMET_SHIM=" + shim().string()};
}

Words TestNode::command(const Words& arguments) const {
  Words argv = {"env",         "-u", "RAMET_ADDRESS", "-u",
                "RAMET_TOKEN", "-u", "RAMET_TENANT",  "RAMET_HOME=" + home().string()};
  argv.insert(argv.end(), variables_.begin(), variables_.end());
  argv.push_back(sibling_program("ramet"));
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return within(argv);
}

Words TestNode::within(const Words& argv) const {
  Words whole = prefix_;
  whole.insert(whole.end(), argv.begin(), argv.end());
  return whole;
}

void TestNode::up() const {
  const std::string nodes = environment("RAMET_TEST_NODES");
  ramet(nodes.empty() ? Words{"up"} : Words{"up", "--nodes", nodes});
}

Result TestNode::run(const Words& arguments, std::string_view input) const {
  return Background(command(arguments), input).wait();
}

Result TestNode::run_with_token(const std::string& secret, const Words& arguments) const {
  Words argv = command(arguments);
  argv.insert(std::ranges::find(argv, sibling_program("ramet").string()), "RAMET_TOKEN=" + secret);
  return Background(argv).wait();
}

std::string TestNode::ramet(const Words& arguments) const {
  const Result result = run(arguments);
  if (result.code != 0) {
    fail(ErrorCode::INTERNAL, "`ramet ", arguments.front(), " ... ", arguments.back(), "` exited with ",
         result.code, ": ", result.out, result.err);
  }
  return result.out;
}

std::string TestNode::create(Words options) const {
  options.insert(options.begin(), "create");
  return chomp(ramet(options));
}

std::string TestNode::value(const Words& arguments) const {
  return chomp(ramet(arguments));
}

Words TestNode::fork(const std::string& vm, int count) const {
  return lines_of(ramet({"fork", vm, "--count", std::to_string(count)}));
}

std::string TestNode::snapshot(const std::string& vm, Words options) const {
  options.insert(options.begin(), {"snapshot", vm});
  return chomp(ramet(options));
}

Words TestNode::list(Words options) const {
  options.insert(options.begin(), "ls");
  return lines_of(ramet(options));
}

Words TestNode::history(const std::string& vm) const {
  Words lines;
  std::string cursor;
  for (const auto& event : Api(*this).events_after(cursor)) {
    if (view(event->getSubject()) == vm && event->getKind() != api::Event::Kind::VM_UPDATED) {
      lines.push_back(concat(enum_name(event->getKind()), " ",
                             enum_name(event->getDetails().getVm().getState()), " ",
                             enum_name(event->getCause())));
    }
  }
  return lines;
}

nlohmann::json TestNode::inspect(const std::string& vm) const {
  return nlohmann::json::parse(ramet({"inspect", vm}));
}

std::string TestNode::shell(const std::string& vm, const std::string& script) const {
  return chomp(ramet({"exec", vm, "--", "bash", "-c", script}));
}

void TestNode::remove_all_vms() const {
  if (Words vms = list(); !vms.empty()) {
    vms.insert(vms.begin(), "rm");
    ramet(vms);
  }
}

void TestNode::remove_own_vms(const std::string& node_id) const {
  eventually("its VMs were deleted", [&] {
    const Result listed = run({"ls", "--json"});
    Words removal = {"rm"};
    for (const auto& vm : listed.code == 0 ? nlohmann::json::parse(listed.out) : nlohmann::json::array()) {
      if (vm["node"] == node_id) {
        removal.push_back(vm["id"]);
      }
    }
    return listed.code == 0 && (removal.size() == 1 || run(removal).code == 0);
  });
}

void TestNode::remove_all_snapshots() const {
  for (const std::string& snapshot : list({"--snapshots"})) {
    ramet({"rm", snapshot});
  }
}

pid_t TestNode::pid() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  check(::getsockopt(connect_to(home() / "ramet.sock").get(), SOL_SOCKET, SO_PEERCRED, &peer, &size),
        "find the node");
  return peer.pid;
}

uint64_t TestNode::peak_memory_bytes() const {
  Api api(*this);
  auto request = api.client.tenant().getNodeRequest().send().getNode().metricsRequest();
  const std::string text = api.client.call(request).getText();
  constexpr std::string_view kSample = "\nramet_node_peak_memory_bytes ";
  return static_cast<uint64_t>(std::stod(text.substr(text.find(kSample) + kSample.size())));
}

pid_t TestNode::spare() const {
  for (const pid_t pid : processes_with("RAMET_HOME=" + home().string())) {
    if (process_name(pid) == "ramet-spare") {
      return pid;
    }
  }
  return 0;
}

void TestNode::await_spare() const {
  // It has reported to the node when it sleeps.
  eventually("a spare VMM was ready", [&] {
    std::string status;
    std::getline(std::ifstream(concat("/proc/", spare(), "/stat")), status);
    return status.find(") S ") != std::string::npos;
  });
}

void TestNode::kill(int signal) const {
  const pid_t node = pid();
  check(::kill(node, signal), "signal the node");
  eventually("the node ended", [&] { return !is_alive(node); });
}

size_t TestNode::count_files(const char* directory) const {
  return std::distance(fs::directory_iterator(home() / directory), {});
}

Message<api::NodeInfo> Api::node_info() {
  return Message<api::NodeInfo>(client.call(client.node().infoRequest()).getInfo());
}

void Api::wait_until_settled() {
  eventually("the store had settled", [&] {
    const auto info = node_info();
    return info->getPendingSnapshots() == 0 && !info->getTidying();
  });
}

std::vector<Message<api::Event>> Api::events_after(std::string& cursor) {
  const std::string last = client.call(client.tenant().subscribeRequest()).getCursor();
  auto request = client.tenant().subscribeRequest();
  if (cursor.empty()) {
    request.getFrom().setOldest();
  } else {
    request.getFrom().setAfter(cursor);
  }
  const auto subscribed = client.call(request);
  std::vector<Message<api::Event>> events;
  cursor = subscribed.getCursor();
  for (bool reached = cursor == last; !reached;) {
    const auto batch = client.call(subscribed.getSubscription().nextRequest());
    for (const auto event : batch.getEvents()) {
      events.emplace_back(event);
      cursor = event.getCursor();
      reached |= cursor == last;
    }
  }
  return events;
}

}  // namespace ramet::testing
