#include "ramet/cli/scratch_node.h"

#include <unistd.h>

#include <cstdlib>
#include <deque>
#include <fstream>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "ramet/actors/host/system/program.h"
#include "ramet/cli/output.h"
#include "ramet/node/home.h"
#include "ramet/node/host.h"

namespace ramet::cli {
namespace {

// These replace the user's settings, so that it can run beside the real node.
constexpr const char* kOwnSettings = R"(
api.listen = ""
gateway.listen = ""
console.listen = ""
metrics.listen = ""
cluster.listen = ""
cluster.etcd = []
jail.cgroup = ""
bucket.url = ""
storage.quota = "0"
defaults.egress = "none"
defaults.idle_timeout = "0"
guest.other_images = []
)";

}  // namespace

ScratchNode::ScratchNode(const fs::path& parent, fs::path config_file, const std::string& cpu)
    : config_file_(std::move(config_file)) {
  std::string name = fs::absolute(parent) / "ramet-selftest.XXXXXX";
  check(::mkdtemp(name.data()) == nullptr ? -1 : 0, "make a directory in ", parent);
  home_ = name;
  replace_file(home_ / kOverlayFile, concat(kOwnSettings, "guest.cpu = ", std::quoted(cpu), "\n"));
}

ScratchNode::~ScratchNode() {
  try {
    if (fs::exists(log_path(home_))) {
      end_vms_and_node();
    }
    fs::remove_all(home_);
  } catch (...) {
    say(concat("cannot clear ", home_.string(), " away: ", current_failure().message));
  }
}

void ScratchNode::end_vms_and_node() const {
  // VMMs outlive a node that has crashed, and only another node can end them.
  if (const bool is_down = static_cast<bool>(lock_home(home_, LOCK_NB)); is_down) {
    if (!fs::exists(home_ / "run") || fs::is_empty(home_ / "run")) {
      return;
    }
    std::ignore = up();
  }
  try {
    Words removal = {"rm"};
    for (const auto& vm : nlohmann::json::parse(ramet({"ls", "--json"}))) {
      removal.push_back(vm.at("id"));
    }
    if (removal.size() > 1) {
      ramet(removal);
    }
  } catch (...) {
    say(current_failure().message);  // `down` ends those that are left.
  }
  ramet({"down"});
}

std::string ScratchNode::last_log_lines() const {
  constexpr size_t kLines = 20;
  std::deque<std::string> lines;
  std::ifstream log(log_path(home_));
  for (std::string line; std::getline(log, line);) {
    lines.push_back(line);
    if (lines.size() > kLines) {
      lines.pop_front();
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    text += concat("\n  ", line);
  }
  return text;
}

std::string ScratchNode::up() const {
  Words arguments = {"up", "--json"};
  if (!config_file_.empty()) {
    arguments.insert(arguments.end(), {"--config", config_file_});
  }
  return nlohmann::json::parse(run(arguments, STDERR_FILENO)).at("host");
}

std::string ScratchNode::ramet(Words arguments) const {
  const File errors = make_memory_file("errors");
  try {
    return run(std::move(arguments), errors.get());
  } catch (...) {
    std::string said = errors.read_all();
    // Notes of progress may come before the cause.
    if (const size_t last = said.rfind("\nramet: "); last != std::string::npos) {
      said.erase(0, last + 1);
    }
    fail(ErrorCode::INTERNAL,
         said.empty() ? current_failure().message : said.substr(0, said.find_last_not_of('\n') + 1));
  }
}

std::string ScratchNode::run(Words arguments, int errors) const {
  arguments.insert(arguments.begin(), own_program());
  Program program{std::move(arguments)};
  program.errors = errors;
  // No variable of the user's may point the command at another node.
  program.environment = {"RAMET_HOME=" + home_.string()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!std::string_view(*variable).starts_with("RAMET_")) {
      program.environment->emplace_back(*variable);
    }
  }
  return program.run();
}

}  // namespace ramet::cli
