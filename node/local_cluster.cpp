#include "ramet/node/local_cluster.h"

#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "ramet/actors/host/system/program.h"
#include "ramet/node/certificates.h"
#include "ramet/node/home.h"
#include "ramet/node/host.h"

namespace ramet {
namespace {

constexpr const char* kLoopback = "127.0.0.1";
constexpr auto kEtcdPatience = std::chrono::seconds(30);

fs::path etcd_home(const fs::path& home) {
  return home / "cluster/etcd";
}

fs::path certificates_of(const fs::path& home) {
  return home / "cluster/certificates" / kLoopback;
}

fs::path home_of(const fs::path& home, uint32_t number) {
  return number == 1 ? home : home / "cluster" / concat("node-", number);
}

// Below the range from which outgoing connections get theirs, since it must be free at each start.
uint16_t choose_port(std::set<uint16_t>& taken) {
  std::random_device random;
  for (int attempt = 0;; ++attempt) {
    const auto port = std::uniform_int_distribution<uint16_t>(20000, 32000)(random);
    try {
      if (bind_tcp(TcpAddress::parse(concat(kLoopback, ":", port))) && taken.insert(port).second) {
        return port;
      }
    } catch (const kj::Exception&) {
      if (attempt > 100) {
        throw;
      }
    }
  }
}

std::pair<uint16_t, uint16_t> etcd_ports(const fs::path& home) {
  std::pair<uint16_t, uint16_t> ports;
  if (!(std::ifstream(etcd_home(home) / "ports") >> ports.first >> ports.second)) {
    fail(ErrorCode::CORRUPT, etcd_home(home) / "ports", " must hold two numbers");
  }
  return ports;
}

bool accepts_connections(uint16_t port) {
  const TcpAddress address = TcpAddress::parse(concat(kLoopback, ":", port));
  const File socket(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address.binary), address.size) == 0;
}

// The others share the first one's configuration, but for its ports.
std::string overlay_of(uint32_t number, uint16_t port, uint16_t etcd_port) {
  constexpr const char* kOtherPorts =
      "[api]\nlisten = ''\n[gateway]\nlisten = '127.0.0.1:0'\nurl = ''\n"
      "[console]\nlisten = '127.0.0.1:0'\nurl = ''\n[metrics]\nlisten = ''\n";
  return concat("# Written by `ramet up --nodes`, and read after ramet.toml.\n[cluster]\nlisten = '",
                kLoopback, ":", port, "'\netcd = ['", kLoopback, ":", etcd_port, "']\ncertificates = '",
                number == 1 ? "cluster" : "..", "/certificates/", kLoopback, "'\n",
                number == 1 ? "" : kOtherPorts);
}

}  // namespace

void prepare_local_cluster(const fs::path& home, const fs::path& config_file, uint32_t nodes) {
  if (find_program("etcd").empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "a cluster needs etcd: install etcd-server");
  }
  if (!fs::exists(home / kOverlayFile) && load_config(home, config_file).cluster.listen) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "this node's configuration has a cluster already, so leave --nodes out");
  }
  std::set<uint16_t> taken;
  if (!fs::exists(etcd_home(home) / "ports")) {
    certify(certificates_of(home).parent_path(), {kLoopback});
    fs::create_directories(etcd_home(home));
    replace_file(etcd_home(home) / "ports", concat(choose_port(taken), " ", choose_port(taken), "\n"));
  }
  for (uint32_t number = 1; number <= nodes; ++number) {
    const fs::path own = home_of(home, number);
    make_home(own);
    if (!fs::exists(own / kOverlayFile)) {
      replace_file(own / kOverlayFile, overlay_of(number, choose_port(taken), etcd_ports(home).first));
    }
    if (number > 1) {
      fs::remove(own / "ramet.toml");
      fs::create_symlink(fs::absolute(config_file.empty() ? home / "ramet.toml" : config_file),
                         own / "ramet.toml");
    }
  }
}

std::vector<fs::path> other_local_homes(const fs::path& home) {
  std::vector<fs::path> homes;
  for (uint32_t number = 2; number <= kMaxLocalNodes; ++number) {
    if (fs::exists(home_of(home, number) / kOverlayFile)) {
      homes.push_back(home_of(home, number));
    }
  }
  return homes;
}

void start_local_etcd(const fs::path& home) {
  const fs::path directory = etcd_home(home);
  const File lock = fs::exists(directory) ? lock_home(directory, LOCK_NB) : File();
  if (!lock) {
    return;
  }
  const auto [port, second_port] = etcd_ports(home);
  const File log = File::open(directory / "log", O_WRONLY | O_CREAT | O_TRUNC);
  const Program etcd{etcd_arguments(directory / "data", certificates_of(home), kLoopback, port, second_port),
                     -1,
                     log.get(),
                     log.get(),
                     {lock.get()},
                     true,
                     std::vector<std::string>()};
  const pid_t pid = etcd.start();
  replace_file(directory / "pid", concat(pid, "\n"));
  const auto deadline = std::chrono::steady_clock::now() + kEtcdPatience;
  while (!accepts_connections(port)) {
    if (::waitpid(pid, nullptr, WNOHANG) != 0 || std::chrono::steady_clock::now() > deadline) {
      fail(ErrorCode::INTERNAL, "etcd did not start; see ", (directory / "log").string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

void stop_local_etcd(const fs::path& home) {
  const fs::path directory = etcd_home(home);
  pid_t pid = 0;
  // It holds the lock, so the number is still its own.
  if (std::ifstream(directory / "pid") >> pid && pid > 0 && !lock_home(directory, LOCK_NB)) {
    check(::kill(pid, SIGTERM), "end etcd");
    lock_home(directory, 0);
  }
}

std::vector<std::string> etcd_arguments(const fs::path& data, const fs::path& certificates,
                                        const std::string& host, uint16_t port, uint16_t second_port) {
  const std::string url = concat("https://", host, ":", port);
  const std::string second_url = concat("https://", host, ":", second_port);
  std::vector<std::string> arguments = {find_program("etcd"),
                                        "--data-dir=" + data.string(),
                                        "--listen-client-urls=" + url,
                                        "--advertise-client-urls=" + url,
                                        "--listen-peer-urls=" + second_url,
                                        "--initial-advertise-peer-urls=" + second_url,
                                        "--initial-cluster=default=" + second_url,
                                        "--heartbeat-interval=20",
                                        "--election-timeout=100",
                                        "--auto-compaction-retention=1h",
                                        "--logger=zap",
                                        "--log-level=error"};
  for (const std::string side : {"--", "--peer-"}) {
    arguments.insert(arguments.end(), {side + "client-cert-auth",
                                       side + "trusted-ca-file=" + (certificates / kAuthorityFile).string(),
                                       side + "cert-file=" + (certificates / kCertificateFile).string(),
                                       side + "key-file=" + (certificates / kKeyFile).string()});
  }
  return arguments;
}

}  // namespace ramet
