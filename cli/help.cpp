#include "ramet/cli/help.h"

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <map>

namespace ramet::cli {
namespace {

// Words that people bring from other tools.
const std::multimap<std::string_view, std::string_view>& synonyms() {
  static const std::multimap<std::string_view, std::string_view> table = {
      {"list", "ls"},       {"delete", "rm"},        {"remove", "rm"},        {"destroy", "rm"},
      {"delete", "revoke"}, {"rm", "revoke"},        {"new", "create"},       {"add", "create"},
      {"create", "add"},    {"create", "set"},       {"add", "set"},          {"pull", "add"},
      {"run", "exec"},      {"shell", "ssh"},        {"copy", "cp"},          {"clone", "fork"},
      {"pause", "suspend"}, {"wake", "resume"},      {"restore", "rollback"}, {"status", "inspect"},
      {"info", "inspect"},  {"update", "set"},       {"top", "stats"},        {"preview", "url"},
      {"help", "--help"},   {"version", "--version"}};
  return table;
}

// How many letters must be added, dropped, changed or swapped with a neighbour.
size_t distance(std::string_view from, std::string_view to) {
  std::vector costs(from.size() + 1, std::vector<size_t>(to.size() + 1));
  for (size_t row = 0; row <= from.size(); ++row) {
    for (size_t column = 0; column <= to.size(); ++column) {
      size_t& cost = costs[row][column] = row + column;
      if (row > 0 && column > 0) {
        cost = std::min({costs[row - 1][column] + 1, costs[row][column - 1] + 1,
                         costs[row - 1][column - 1] + (from[row - 1] == to[column - 1] ? 0 : 1)});
      }
      if (row > 1 && column > 1 && from[row - 1] == to[column - 2] && from[row - 2] == to[column - 1]) {
        cost = std::min(cost, costs[row - 2][column - 2] + 1);
      }
    }
  }
  return costs.back().back();
}

const std::map<std::string_view, std::vector<std::string_view>>& examples() {
  static const std::map<std::string_view, std::vector<std::string_view>> table = {
      {"create",
       {"ramet create --name web --memory 2G --idle-timeout 10m",
        "ramet create --image python:3.13-slim --lifetime 1h", "ramet create --spec web.toml"}},
      {"fork", {"ramet fork web --count 3", "ramet fork web --name try-1 --name try-2"}},
      {"ls", {"ramet ls --state running --label team=search"}},
      {"inspect", {"ramet inspect web"}},
      {"set", {"ramet set web --disk 32G --lifetime 2h"}},
      {"rm", {"ramet rm try-1 try-2", "ramet rm --label job=1234"}},
      {"exec",
       {"ramet exec web -- uname -a", "ramet exec --terminal web -- bash",
        "ramet exec --detach web -- python3 -m http.server 8000"}},
      {"ps", {"ramet ps web"}},
      {"attach", {R"x(ramet attach web "$(ramet exec --detach web -- make)")x"}},
      {"kill", {R"(ramet kill web "$command" --signal INT)"}},
      {"cp", {"ramet cp ./src web:/workspace", "ramet cp web:/etc/os-release ."}},
      {"url", {"ramet url web 8000 --expires-in 1h"}},
      {"connect", {R"(printf 'GET / HTTP/1.0\r\n\r\n' | ramet connect web 8000)"}},
      {"ssh", {"ramet ssh agent@web"}},
      {"ssh-config", {"ramet ssh-config >> ~/.ssh/config"}},
      {"restart", {"ramet restart web"}},
      {"suspend", {"ramet suspend web"}},
      {"resume", {"ramet resume web"}},
      {"stop", {"ramet stop web --timeout 30s"}},
      {"start", {"ramet start web"}},
      {"reboot", {"ramet reboot web"}},
      {"snapshot", {"ramet snapshot web --name clean"}},
      {"rollback", {"ramet rollback web clean"}},
      {"export", {"ramet export web web.ramet"}},
      {"import", {"ramet import web.ramet --name web-2"}},
      {"tree", {"ramet tree web"}},
      {"stats", {"ramet stats --label team=search"}},
      {"events", {"ramet events --all --json"}},
      {"logs", {"ramet logs web --dev --follow"}},
      {"console", {"ramet console --expires-in 1h"}},
      {"image", {"ramet image add python python:3.13-slim"}},
      {"image add",
       {"ramet image add python python:3.13-slim", "docker save app | ramet image add app -",
        "ramet image add app ./app --build-arg VERSION=2"}},
      {"image ls", {"ramet image ls"}},
      {"image rm", {"ramet image rm python"}},
      {"image renew", {"ramet image renew"}},
      {"repo", {"ramet repo create app"}},
      {"repo create",
       {"ramet repo create app", "ramet repo create copy --from https://git.example.com/app.git"}},
      {"repo ls", {"ramet repo ls"}},
      {"repo rm", {"ramet repo rm app"}},
      {"repo url", {R"x(git clone "$(ramet repo url app)")x"}},
      {"repo branches", {"ramet repo branches app"}},
      {"repo log", {"ramet repo log app main --count 5"}},
      {"repo tree", {"ramet repo tree app src"}},
      {"repo show", {"ramet repo show app README.md --revision main"}},
      {"repo diff", {"ramet repo diff app fix --base main"}},
      {"repo overwritten", {"ramet repo overwritten app"}},
      {"repo restore", {R"(ramet repo restore app "$id")"}},
      {"cache", {"ramet cache clear"}},
      {"cache clear", {"ramet cache clear --tenant acme"}},
      {"tenant", {"ramet tenant set acme --vms 100"}},
      {"tenant set", {"ramet tenant set acme --vms 100 --memory 64G"}},
      {"tenant ls", {"ramet tenant ls"}},
      {"tenant rm", {"ramet tenant rm acme"}},
      {"token", {"ramet token create --tenant acme"}},
      {"token create", {"ramet token create --tenant acme --expires-in 90d", "ramet token create --vm web"}},
      {"token ls", {"ramet token ls"}},
      {"token revoke", {R"(ramet token revoke "$id")"}},
      {"usage", {"ramet usage --tenant acme"}},
      {"e2b", {R"x(eval "$(ramet e2b env)")x"}},
      {"e2b env", {R"x(eval "$(ramet e2b env --tenant acme)")x"}},
      {"up", {"ramet up", "ramet up --nodes 3"}},
      {"down", {"ramet down"}},
      {"node", {"ramet node --config /etc/ramet/ramet.toml"}},
      {"doctor", {"ramet doctor"}},
      {"selftest", {"ramet selftest"}},
      {"fsck", {"ramet fsck"}},
      {"sync", {"ramet sync", "ramet sync web"}},
      {"recover", {"RAMET_HOME=~/new-home ramet recover --config ramet.toml"}},
      {"nodes", {"ramet nodes --json"}},
      {"migrate", {R"(ramet migrate web --to "$node")"}},
      {"drain", {R"(ramet drain "$node")"}},
      {"forget", {R"(ramet forget "$node")"}},
      {"certify", {"ramet certify ./authority node-1.example.com 192.0.2.1"}},
  };
  return table;
}

}  // namespace

std::span<const CommandGroup> command_groups() {
  static const std::vector<CommandGroup> groups = {
      {"Run a node", {"up", "down", "node", "doctor", "selftest", "fsck", "sync", "recover"}},
      {"Make and manage VMs", {"create", "fork", "ls", "inspect", "set", "rm"}},
      {"Work in a VM",
       {"exec", "ps", "attach", "kill", "cp", "url", "connect", "ssh", "ssh-config", "restart"}},
      {"Pause, save and restore",
       {"suspend", "resume", "stop", "start", "reboot", "snapshot", "rollback", "export", "import"}},
      {"Watch", {"tree", "stats", "events", "logs", "console"}},
      {"Images and code", {"image", "repo", "cache"}},
      {"Tenants and access", {"tenant", "token", "usage", "e2b"}},
      {"Run a cluster", {"nodes", "migrate", "drain", "forget", "certify"}},
  };
  return groups;
}

std::string examples_of(std::string_view command) {
  const auto found = examples().find(command);
  if (found == examples().end()) {
    return "";
  }
  std::string text = found->second.size() == 1 ? "Example:" : "Examples:";
  for (const std::string_view line : found->second) {
    text.append("\n  ").append(line);
  }
  return text;
}

std::string closest_word(std::string_view typed, const std::vector<std::string>& known) {
  constexpr size_t kLongestWord = 64;
  const std::string word = boost::to_lower_copy(std::string(typed.substr(0, kLongestWord)));
  for (auto [synonym, end] = synonyms().equal_range(word); synonym != end; ++synonym) {
    if (std::ranges::count(known, synonym->second) > 0) {
      return std::string(synonym->second);
    }
  }
  const auto cost = [&](const std::string& each) {
    return word.size() > 3 && each.starts_with(word) ? 1 : distance(word, each);
  };
  const auto best = std::ranges::min_element(known, {}, cost);
  return best != known.end() && cost(*best) <= (word.size() < 6 ? 1 : 2) ? *best : "";
}

}  // namespace ramet::cli
