// The commands that reach a VM's ports.
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include "ramet/api/client/blocking_io.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/node/host.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/rpc/byte_streams.h"

namespace ramet::cli {
namespace {

// ssh expands percent signs, and gives the rest to a shell. It has no way to take arguments as they are.
std::string quoted_for_ssh(const std::string& word) {
  if (word.find_first_of("\r\n") != std::string::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "ssh can't be given '", printable(word), "', which holds a line break");
  }
  return "'" + boost::replace_all_copy(boost::replace_all_copy(word, "'", "'\\''"), "%", "%%") + "'";
}

// A token is not written down: it comes from ssh's own environment.
std::string proxy_command(const Target& target) {
  std::string command = "env " + quoted_for_ssh("RAMET_HOME=" + target.home.string()) + " " +
                        quoted_for_ssh("RAMET_ADDRESS=" + target.address);
  if (!target.tenant.empty()) {
    command += " " + quoted_for_ssh("RAMET_TENANT=" + target.tenant);
  }
  if (!target.ca_file.empty()) {
    command += " " + quoted_for_ssh("RAMET_CA_FILE=" + fs::absolute(target.ca_file).string());
  }
  return command + " " + quoted_for_ssh(own_program()) + " connect '%h' ssh";
}

// The node has checked both ends already, and a VM gets a new host key with each fork or rollback.
std::vector<std::string> ssh_settings(const Target& target) {
  return {"ProxyCommand " + proxy_command(target), "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null",
          "LogLevel ERROR",
          // The guest may be a stranger's.
          "ForwardAgent no", "ForwardX11 no", "PubkeyAuthentication no", "User root"};
}

template <typename Request>
void join_standard_streams(Client& client, Request& request) {
  request.setOutput(sink_for(STDOUT_FILENO));
  const auto connected = client.call(request);
  auto input = standard_input(client.io());
  // A server may close before it has read everything.
  const auto sending =
      pump_and_end(*input, connected.getInput()).eagerlyEvaluate([](kj::Exception&& /*closed*/) {});
  client.call(connected.getStream().waitRequest());
}

// Port 0 is the dev server's.
void url(Client& client, const std::string& vm, uint16_t port, std::chrono::milliseconds lifetime,
         Format format) {
  auto request = client.vm(vm).previewRequest();
  request.setPort(port);
  request.setLifetimeMillis(lifetime.count());
  const auto response = client.call(request);
  const auto preview = response.getPreview();
  if (format == Format::kJson) {
    print(to_json(preview));
  } else {
    std::cout << view(preview.getUrl()) << "\n";
  }
}

void revoke_previews(Client& client, const std::string& vm) {
  client.call(client.vm(vm).revokePreviewsRequest());
  say(concat("the URLs that were made for ", vm, " work no more, unless their port is public"));
}

// Joins the standard input and output to a port, or without one to the SSH server.
void connect(Client& client, const std::string& vm, std::optional<uint16_t> port) {
  if (port) {
    auto request = client.vm(vm).connectRequest();
    request.setPort(*port);
    join_standard_streams(client, request);
  } else {
    auto request = client.vm(vm).connectSshRequest();
    join_standard_streams(client, request);
  }
}

// Only an id is safe among ssh's arguments.
VmId id_of(const Target& target, const std::string& id_or_name) {
  if (names_vm(id_or_name)) {
    return VmId(id_or_name);
  }
  auto io = kj::setupAsyncIo();
  Client client(io, target);
  return VmId(client.call(client.vm(id_or_name).infoRequest()).getInfo().getId());
}

// Becomes ssh. The destination is [USER@]VM.
void ssh(const Target& target, const std::string& destination, const std::vector<std::string>& arguments) {
  const size_t at = destination.rfind('@');
  const VmId vm = id_of(target, destination.substr(at + 1));
  std::vector<std::string> argv = {"ssh"};
  if (at != std::string::npos) {
    argv.insert(argv.end(), {"-l", destination.substr(0, at)});
  }
  // ssh takes options after the host too, and of two values for one it keeps the first.
  for (const std::string& setting : ssh_settings(target)) {
    argv.insert(argv.end(), {"-o", setting});
  }
  argv.push_back(vm.str());
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(argv.size() + 1);
  std::ranges::transform(argv, pointers.begin(), [](std::string& word) { return word.data(); });
  ::execvp(pointers.front(), pointers.data());
  fail_with_errno(errno, "run ssh, which is in the package openssh-client");
}

void ssh_config(const Target& target, Format format) {
  std::string config =
      concat("Host ", VmKind::kPrefix, "-", std::string(VmId::generate().str().size() - 3, '?'), "\n");
  for (const std::string& setting : ssh_settings(target)) {
    config += concat("  ", setting, "\n");
  }
  if (format == Format::kJson) {
    print({{"config", config}, {"proxy_command", proxy_command(target)}});
  } else {
    std::cout << config;
  }
}

std::optional<uint16_t> parse_port_or_ssh(const std::string& text) {
  return text == "ssh" ? std::nullopt : std::optional(parse_port(text));
}

}  // namespace

void add_ports(Parser& parser) {
  auto& vm = parser.hold<std::string>();
  auto& port = parser.hold<std::optional<uint16_t>>();
  auto& lifetime = parser.hold<std::chrono::milliseconds>();
  auto& revokes = parser.hold<bool>();
  parser.add("url", "Print the URL of a web server in a VM")
      .vm(vm)
      .option("PORT", "TEXT", port, parse_port, "The port on which it listens (default: the dev server's)")
      .option("--expires-in", "DURATION", lifetime, parse_duration,
              "Its token's lifetime, such as 1h (default: the VM's)")
      .flag("--revoke", revokes, "End all the URLs that were made for this VM so far")
      .excludes("PORT")
      .excludes("--expires-in")
      .calls([&](Client& client, Format format) {
        revokes ? revoke_previews(client, vm) : url(client, vm, port.value_or(0), lifetime, format);
      });
  parser.add("connect", "Join the standard input and output to a port of a VM")
      .vm(vm)
      .option("PORT", "TEXT", port, parse_port_or_ssh, "A number, or ssh for a server that needs no key")
      .required()
      .calls([&](Client& client, Format /*format*/) { connect(client, vm, port); });
  parser.add("ssh", "Log in to a VM with ssh: ramet ssh [USER@]VM [-- OPTIONS COMMAND]")
      .argument("VM", vm, "The VM's id or name, after USER@ unless that is root")
      .runs([&] { ssh(parser.target(), vm, parser.tail()); });
  parser.add("ssh-config", "Print what lets ssh, scp, rsync and editors reach any VM by its id").runs([&] {
    return ssh_config(parser.target(), parser.format());
  });
}

}  // namespace ramet::cli
