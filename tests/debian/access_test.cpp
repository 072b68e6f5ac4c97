#include "ramet/tests/access_cases.h"
#include "ramet/tests/debian/shared_node.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "Exec, a terminal and SSH give the same environment, and Ctrl-C works",
                 "[debian][network][basics]") {
  const std::string vm = node.create();
  const std::string script = "echo $PATH $HOME $PWD $USER $LANG $(grep SigIgn /proc/self/status)";
  const std::string expected = node.ramet({"exec", "--user", "agent", vm, "--", "bash", "-c", script});
  CHECK(expected == containing("/home/agent /home/agent agent C.UTF-8 SigIgn: 0000000000000000"));
  CHECK(node.ramet({"ssh", "agent@" + vm, "--", script}) == expected);
  CHECK(node.ramet({"exec", "-t", "--user", "agent", vm, "--", "bash", "-lc", script}) ==
        lines_of(expected).at(0) + "\r\n");
  check_terminal_works(node.command({"exec", "-t", vm, "--", "bash", "-c"}));
  fs::remove(PrivateNetwork::web_root() / "queries");
  check_terminal_works(node.command({"ssh", vm, "--", "-t"}));
  CHECK(!fs::exists(PrivateNetwork::web_root() / "queries"));
}

TEST_CASE_METHOD(Debian, "Stock ssh, scp and rsync reach a suspended VM, and only through the node",
                 "[debian][network]") {
  const std::string vm = node.create();
  start_web_server(vm, 8000);
  const TemporaryDirectory here;
  const std::string config = here / "config";
  std::ofstream(config) << node.ramet({"ssh-config"});
  const std::string data = random_text(kMiB, 1);
  std::ofstream(here / "file") << data;
  node.ramet({"suspend", vm});
  CHECK(Background({"scp", "-F", config, here / "file", "agent@" + vm + ":"}).wait().err.empty());
  CHECK(Background({"rsync", "-e", "ssh -F " + config, vm + ":/home/agent/file", here / "back"})
            .wait()
            .err.empty());
  CHECK((read_file(here / "back") == data));
  // An editor forwards a port to its server.
  CHECK(Background({"ssh", "-F", config, "-W", "localhost:8000", vm}, "GET / HTTP/1.1\r\n\r\n")
            .wait()
            .out.ends_with("index\n"));
  const Result result =
      Background({"ssh", "-F", config, vm, "nohup sleep 300 &> /dev/null & echo $!; exit 7"}).wait();
  CHECK(result.code == 7);
  CHECK(node.shell(vm, "cat /proc/" + lines_of(result.out).at(0) + "/comm") == "sleep");

  // The server on port 22 wants a key.
  const std::string proxy =
      concat("ProxyCommand=env RAMET_HOME=", node.home(), " ", node.command({}).back(), " connect %h 22");
  CHECK(Background({"ssh", "-F", config, "-o", proxy, "-o", "BatchMode=yes", vm, "true"}).wait().err ==
        containing("Permission denied"));
}

TEST_CASE_METHOD(Debian, "Files go in and out of a guest, with a user's rights", "[debian][network]") {
  const std::string vm = node.create();
  for (const size_t size : {0, 4'000'000}) {
    check_file_goes_both_ways(node, vm + ":file", size);
  }
  node.ramet({"suspend", vm});
  check_folder_goes_both_ways(node, vm + ":/srv");
  CHECK(node.run({"cp", "--user", "agent", vm + ":/etc/shadow", "/dev/stdout"}).err ==
        containing("Permission denied"));
  CHECK(node.run({"cp", "--user", "agent", "/etc/passwd", vm + ":/etc/passwd"}).err ==
        containing("Permission denied"));
  node.ramet({"cp", "--user", "agent", "/etc/passwd", vm + ":"});
  CHECK(node.shell(vm, "stat -c %U /home/agent/passwd") == "agent");

  node.shell(vm, "mkdir /small && mount -t tmpfs -o size=1M tmpfs /small");
  const TemporaryDirectory here;
  std::ofstream(here / "large") << std::string(2 * kMiB, 'x');
  CHECK(node.run({"cp", here / "large", vm + ":/small"}).err == containing("No space left"));
  CHECK(node.shell(vm, "ls -A /small").empty());
}

TEST_CASE_METHOD(Debian, "A watch goes on after a suspension, and its worker ends in a fork",
                 "[debian][network]") {
  const std::string vm = node.create();
  Api api(node);
  auto request = api.client.vm(vm).filesRequest().send().getFiles().watchRequest();
  request.setPath("/srv");
  auto changes = api.client.call(request).getWatch().nextRequest().send();
  node.shell(node.fork(vm).front(), "while pgrep -f 'ramet-agent --file[s]'; do sleep 0.5; done");
  node.ramet({"suspend", vm});
  node.shell(vm, "mkdir /srv/new");
  CHECK(view(changes.wait(api.io.waitScope).getChanges()[0].getPath()) == "new");
}

TEST_CASE_METHOD(Debian, "A preview wakes a server that listens on the guest's loopback",
                 "[debian][network]") {
  const std::string vm = node.create();
  start_web_server(vm, 8000);
  const std::string fork = node.fork(vm).front();
  node.ramet({"suspend", fork});
  const Preview preview(node, fork, "8000");
  CHECK(Background(Preview::curl({preview.url})).wait().out == "index\n");
  check_websocket_is_like_http(preview);
  check_events_arrive_one_by_one(preview);
  check_upload_arrives_whole(preview, 4 * kMiB);
  CHECK(Preview::status({Preview(node, vm, "8001").url}) == "502");
}

TEST_CASE_METHOD(Debian,
                 "A guest that floods its serial port or kills its agent costs nothing, and can be deleted",
                 "[debian][network]") {
  const std::string flooding = node.create();
  const std::string silent = node.create();
  node.shell(flooding, "yes > /dev/ttyS0 &");
  const Background stuck(
      node.command({"exec", silent, "--", "sh", "-c", "echo stopping; pkill -STOP ramet-agent"}));
  eventually("the console was flooded",
             [&] { return node.ramet({"logs", flooding}) == containing(std::string("y\ny\ny\ny\n")); });
  CHECK(node.shell(flooding, "pkill yes; echo alive") == "alive");
  std::ignore = node.run({"exec", flooding, "--", "pkill", "-KILL", "ramet-agent"});
  CHECK(node.shell(flooding, "echo restarted") == "restarted");
  node.ramet({"rm", silent, flooding});
  CHECK(node.list().empty());
}

}  // namespace
}  // namespace ramet::testing
