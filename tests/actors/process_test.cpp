#include "ramet/tests/access_cases.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {
namespace {

struct Processes : StandIn {
  [[nodiscard]] std::string spawn(const std::string& script, Words options = {}) const {
    options.insert(options.begin(), {"exec", "--detach"});
    options.insert(options.end(), {vm, "--", "bash", "-c", script});
    return lines_of(node.ramet(options)).at(0);
  }

  void await_detached() const {
    eventually("it was detached", [&] {
      return nlohmann::json::parse(node.ramet({"ps", vm, "--json"})).at(0)["attached"] == false;
    });
  }

  void await_end() const {
    eventually("it had ended",
               [&] { return node.ramet({"ps", "--json", vm}) == containing("\"running\": false"); });
  }
};

TEST_CASE_METHOD(Processes, "A terminal has a size that follows the user's, line editing and Ctrl-C") {
  check_terminal_works(node.command({"exec", "-t", vm, "--", "bash", "-c"}));
}

TEST_CASE_METHOD(Processes, "A terminal delivers all its output, and the end of its input") {
  for (int round = 0; round < 20; ++round) {
    REQUIRE(node.ramet({"exec", "-t", vm, "--", "head", "-c", "100000", "/dev/zero"}).size() == 100000);
  }
  const Result result =
      node.run({"exec", "-t", vm, "--", "sh", "-c", "wc -l; echo $TERM >&2; test -t 2"}, "one\n");
  CHECK(result.code == 0);
  CHECK(result.out == "one\r\n1\r\nxterm-256color\r\n");
}

TEST_CASE_METHOD(Processes, "A detached command is listed, keeps its output and exit code, and takes input") {
  const std::string command = spawn("echo early; read -r line; echo $line; exit 5");
  CHECK(node.ramet({"ps", vm}) == command + "\n");
  const Result result = node.run({"attach", vm, command}, "late\n");
  CHECK(result.code == 5);
  CHECK(result.out == "early\nlate\n");
  CHECK(node.run({"exec", "-d", vm, "--", "no-such-program"}).code == 127);
  eventually("only the ended one was left", [&] { return node.ramet({"ps", vm}) == command + "\n"; });
  const Result again = node.run({"attach", vm, command});
  CHECK(again.code == 5);
  CHECK(again.out == result.out);
}

TEST_CASE_METHOD(Processes, "Whoever attaches too late gets the end of the output, and is told of the rest") {
  const std::string command = spawn("head -c 3000000 /dev/zero; echo end");
  await_end();
  const Result result = node.run({"attach", vm, command});
  CHECK(result.out.size() >= 512 * kKiB);
  CHECK(result.out.ends_with("end\n"));
  CHECK(result.err == containing(format_bytes(3000004 - result.out.size()) + " of its unread output"));
}

TEST_CASE_METHOD(Processes, "Output that never reached its client is there for the next") {
  struct Swallowing final : api::ByteSink::Server {
    kj::Promise<void> write(WriteContext /*context*/) override {
      arrival->fulfill();
      return kj::NEVER_DONE;
    }
    kj::Own<kj::PromiseFulfiller<void>> arrival;
  };
  const std::string command = spawn("echo early; read -r line; echo $line");
  {
    Api api(node);
    auto arrival = kj::newPromiseAndFulfiller<void>();
    auto sink = kj::heap<Swallowing>();
    sink->arrival = kj::mv(arrival.fulfiller);
    auto request = api.client.vm(vm).attachRequest();
    request.setId(command);
    request.setStdout(kj::mv(sink));
    const auto attached = api.client.call(request);
    arrival.promise.wait(api.io.waitScope);
    api.client.call(api.client.vm(vm).listCommandsRequest());
  }
  await_detached();
  CHECK(node.run({"attach", vm, command}, "late\n").out == "early\nlate\n");
}

TEST_CASE_METHOD(Processes, "Attaching without any input leaves a command's input open") {
  const std::string command = spawn("echo early; read -r line; echo got $line");
  {
    const Background silent(node.command({"attach", vm, command}));
    eventually("it was attached", [&] { return !silent.output_so_far().empty(); });
  }
  await_detached();
  CHECK(node.run({"attach", vm, command}, "late\n").out.ends_with("got late\n"));
}

TEST_CASE_METHOD(Processes, "A detached command takes signals by name") {
  const std::string command = spawn("sleep 300");
  CHECK(node.run({"kill", vm, command, "--signal", "LOUD"}).code == 2);
  CHECK(node.run({"kill", vm, "cmd-000000000000000000"}).err == containing("there is no command"));
  node.ramet({"kill", vm, command, "--signal", "sigusr1"});
  CHECK(node.run({"attach", vm, command}).code == 128 + SIGUSR1);
}

TEST_CASE_METHOD(Processes, "A terminal can be left and attached to again, at another size") {
  const std::string command = spawn("while read -r line; do echo $line $(stty size); done", {"-t"});
  for (const uint16_t columns : {90, 120}) {
    OnTerminal terminal(node.command({"attach", vm, command}), columns);
    eventually("the terminal was raw", [&] { return terminal.is_raw(); });
    terminal.type("size\r");
    terminal.expect(concat("size 30 ", columns));
    terminal.type("\x1d");
    CHECK(terminal.wait() == 0);
    CHECK(!terminal.is_raw());
    eventually("it was detached",
               [&] { return node.ramet({"ps", "--json", vm}) == containing("\"attached\": false"); });
  }
  node.ramet({"kill", vm, command});
}

}  // namespace
}  // namespace ramet::testing
