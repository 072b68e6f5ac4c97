// The stand-in would reach this host's systemd, so these commands talk to a node that only records its calls.

#include "ramet/node/host.h"
#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

class RecordingVm final : public api::Vm::Server {
 public:
  explicit RecordingVm(std::string& call) : call_(call) {}

 private:
  kj::Promise<void> readServiceLog(ReadServiceLogContext context) override {
    const auto params = context.getParams();
    call_ =
        concat("log '", view(params.getName()), "' ", params.getLines(), " ", enum_name(params.getReach()));
    auto output = params.getOutput();
    auto request = output.writeRequest();
    request.setData(data_of(bytes_of(std::string_view("\x1b[32mready\x1b[0m\n\x1b[2J\n"))));
    return request.send()
        .then([output]() mutable { return done(output.endRequest().send()); })
        .attach(kj::cp(output));
  }

  kj::Promise<void> restartService(RestartServiceContext context) override {
    call_ = concat("restart '", view(context.getParams().getName()), "'");
    return kj::READY_NOW;
  }

  std::string& call_;
};

class OneVmTenant final : public api::Tenant::Server {
 public:
  explicit OneVmTenant(api::Vm::Client vm) : vm_(kj::mv(vm)) {}

 private:
  kj::Promise<void> getVm(GetVmContext context) override {
    context.getResults().setVm(vm_);
    return kj::READY_NOW;
  }

  api::Vm::Client vm_;
};

class OpenGateway final : public api::Gateway::Server {
 public:
  explicit OpenGateway(api::Tenant::Client tenant) : tenant_(kj::mv(tenant)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    context.getResults().setTenant(tenant_);
    return kj::READY_NOW;
  }

  api::Tenant::Client tenant_;
};

struct RecordingNode {
  // The command must connect.
  Result run(const Words& arguments) {
    Words argv = {"env", "-i", "RAMET_HOME=" + home.path().string(), sibling_program("ramet")};
    argv.insert(argv.end(), arguments.begin(), arguments.end());
    Background command(argv);
    api::Gateway::Client gateway = kj::heap<OpenGateway>(kj::heap<OneVmTenant>(kj::heap<RecordingVm>(call)));
    Connection::plain(listener->accept().wait(io.waitScope), capnp::Capability::Client(gateway))
        ->when_closed()
        .wait(io.waitScope);
    return command.wait();
  }

  std::string call;
  TemporaryDirectory home;
  kj::AsyncIoContext io = kj::setupAsyncIo();
  kj::Own<kj::ConnectionReceiver> listener = io.lowLevelProvider->wrapListenSocketFd(
      listen_on(home / "ramet.sock").release(), kj::LowLevelAsyncIoProvider::TAKE_OWNERSHIP);
};

TEST_CASE_METHOD(RecordingNode, "A service's log is printed as plain text, or as a line of JSON for each") {
  CHECK(run({"logs", "vm-1", "--dev"}).out == "ready\n?[2J\n");
  CHECK(call == "log '' 1000 past");
  const Result followed = run({"logs", "vm-1", "--service", "cache", "--follow", "--lines", "0", "--json"});
  CHECK(call == "log 'cache' 0 future");
  CHECK(nlohmann::json::parse(lines_of(followed.out).at(1))["line"] == "\x1b[2J");
  CHECK(run({"logs", "vm-1", "--follow"}).err == containing("need --service or --dev"));
}

TEST_CASE_METHOD(RecordingNode, "A restart is of the dev server, unless it names a service") {
  CHECK(run({"restart", "vm-1"}).err == "ramet: dev-server runs again\n");
  CHECK(call == "restart ''");
  CHECK(nlohmann::json::parse(run({"restart", "vm-1", "cache", "--json"}).out)["service"] == "cache");
  CHECK(call == "restart 'cache'");
}

}  // namespace
}  // namespace ramet::testing
