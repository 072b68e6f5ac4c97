#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

// tests/rig/outside.py has the names and addresses.
struct Networked : Debian {
  // Those of these that answer on their echo port. Only bash's own commands are used, since they are quick.
  [[nodiscard]] std::string reachable(const std::string& vm, const std::string& hosts) const {
    return node.shell(vm, concat("for host in ", hosts, R"(; do
      { echo "$host" >&3 && read -r line <&3 && echo -n "$line "; } 2> /dev/null 3<> "/dev/tcp/$host/7"
    done; true)"));
  }

  static void make_repositories() {
    const Result made =
        Background({RAMET_SOURCE_DIR "/tests/debian/make-repositories", PrivateNetwork::web_root()}).wait();
    REQUIRE(made.err.empty());
  }
};

TEST_CASE_METHOD(Networked, "apt and git work in a guest, a fork and a resumed VM", "[debian][network]") {
  make_repositories();
  const std::string vm = node.create();
  CHECK(node.shell(vm, "cat /etc/apt/sources.list.d/*") == containing("Suites: trixie"));
  node.shell(vm,
             "rm /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] http://server.test/ ./' > "
             "/etc/apt/sources.list; "
             "apt-get -o Acquire::Languages=none update");
  const Words forks = node.fork(vm, 2);
  node.ramet({"suspend", forks[1]});
  for (const std::string& each : {vm, forks[0], forks[1]}) {
    CHECK(node.shell(each,
                     "apt-get install -qq greeting >&2 && git clone -q http://server.test/repo.git && "
                     "cat /opt/greeting repo/file") == "installed\ncloned");
  }
  check_kernel_log(forks[1]);
}

TEST_CASE_METHOD(
    Networked,
    "A guest reaches what is public or allowed, and neither its host, its neighbours nor anything private",
    "[debian][network][basics]") {
  const std::string vm = node.create();
  CHECK(reachable(vm, "11.0.0.1 2600::1 10.0.1.1 server.test six.test") ==
        "11.0.0.1 2600::1 10.0.1.1 server.test six.test ");
  CHECK(
      reachable(vm,
                "10.0.0.1 169.254.169.254 fd00::1 11.0.1.1 2600:1::1 198.19.255.1 198.19.254.2 "
                "fd72:616d:6574::1 fd72:616d:6575::2 rebound.server.test missing.test 11.0.0.129 2600::8001")
          .empty());
  CHECK(node.shell(vm, R"(for host in 11.0.0.1 10.0.0.1; do
    exec 3<> /dev/udp/$host/7; echo $host >&3; head -n 1 <&3 2>&1 | grep -o '^1.*\|No route'; done; true)") ==
        "11.0.0.1\nNo route");
  CHECK(node.shell(vm, "RES_OPTIONS=use-vc getent ahostsv4 other.test") == containing("11.0.0.2"));

  const std::string data = random_text(8 * kMiB, 1);
  std::ofstream(PrivateNetwork::web_root() / "large") << data;
  CHECK(node.shell(vm,
                   "curl -sS -o large http://server.test/large && curl -sS -T large http://six.test/hash") ==
        Background({"sha256sum"}, data).wait().out.substr(0, 64));
}

TEST_CASE_METHOD(Networked, "An egress policy holds from the start, in forks, and at once when it changes",
                 "[debian][network]") {
  const std::string vm = node.create({"--egress", "none"});
  fs::remove(PrivateNetwork::web_root() / "queries");
  const std::string hosts =
      "11.0.0.1 11.0.0.2 11.0.0.9 server.test sub.server.test other.test rebound.server.test";
  CHECK(reachable(vm, hosts).empty());
  CHECK(!fs::exists(PrivateNetwork::web_root() / "queries"));

  node.ramet({"set", vm, "--egress", "server.test,*.server.test,11.0.0.8/29"});
  CHECK(reachable(vm, hosts) == "11.0.0.9 server.test sub.server.test ");
  CHECK(read_file(PrivateNetwork::web_root() / "queries").find("other") == std::string::npos);
  const std::string fork = node.fork(vm).front();
  node.ramet({"suspend", fork});
  CHECK(node.inspect(fork)["egress"] == node.inspect(vm)["egress"]);
  CHECK(reachable(fork, hosts) == "11.0.0.1 11.0.0.9 server.test sub.server.test ");

  Background reader(
      node.command({"exec", vm, "--", "bash", "-c", "exec 3<> /dev/tcp/11.0.0.9/7; echo open; cat <&3"}));
  eventually("it had connected", [&] { return !reader.output_so_far().empty(); });
  node.ramet({"set", vm, "--egress", "other.test"});
  CHECK(reader.wait().err == containing("Connection reset"));
  CHECK(reachable(vm, hosts) == "other.test ");
}

TEST_CASE_METHOD(Networked,
                 "A fork's outside connections are reset, and its parent's and the loopback's live on",
                 "[debian][network]") {
  const std::string vm = node.create();
  start_web_server(vm, 8000);
  const std::string command = lines_of(node.ramet({"exec", "-d", vm, "--", "bash", "-c", R"(
    exec 3<> /dev/tcp/11.0.0.1/7 4<> /dev/tcp/127.0.0.1/8000
    head -n 1 <&3 2>&1 & touch connected; read -r; (echo outside >&3); wait
    printf 'GET / HTTP/1.1\r\n\r\n' >&4; tail -n 1 <&4)"}))
                                  .at(0);
  node.shell(vm, "until [ -e connected ]; do sleep 0.5; done");
  const std::string fork = node.fork(vm).front();
  // Without a word from the guest, which only waits.
  node.shell(fork, "while [ -n \"$(ss -Htn dst 11.0.0.1)\" ]; do sleep 0.5; done");
  CHECK(node.run({"attach", vm, command}, "\n").out == "outside\nindex\n");
  CHECK(node.run({"attach", fork, command}, "\n").out == containing("Connection reset by peer\nindex\n"));
}

TEST_CASE_METHOD(Networked, "A VM stays awake for as long as it talks to the outside", "[debian][network]") {
  const std::string vm = node.create({"--idle-timeout", "4s"});
  // A suspension would reset the connection.
  node.shell(vm, R"((exec 3<> /dev/tcp/11.0.0.1/7 4<> <(:)
    while ((SECONDS < 15)); do printf '%1000s\n' >&3 && read -r <&3 || exit; read -r -t 0.5 <&4; done
    touch /run/done) &)");
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
  CHECK(node.shell(vm, "echo /run/don*") == "/run/done");
}

TEST_CASE_METHOD(Networked, "A VM's connections are bounded", "[debian][network]") {
  const std::string vm = node.create();
  CHECK(node.shell(vm,
                   R"(for count in {0..99}; do exec {socket}<> /dev/tcp/11.0.0.1/7 || break; done 2> /dev/null
                          echo $count)") == "64");
  eventually("they were free again", [&] { return reachable(vm, "11.0.0.1") == "11.0.0.1 "; });
  CHECK(node.shell(vm, R"(for count in {0..99}; do
      exec 3<> /dev/udp/11.0.0.1/7; echo x >&3; read -r -n 1 <&3 || break; done 2> /dev/null; echo $count)")
            .size() == 2);
  CHECK(reachable(vm, "11.0.0.1").empty());
}

}  // namespace
}  // namespace ramet::testing
