// E2B's API: a create with its first command against Ramet's own API, and a command beside 1,000 open
// streams.

#include <kj/compat/http.h>

#include <iostream>

#include "ramet/tests/rig/e2b_client.h"
#include "ramet/tests/rig/private_network.h"
#include "report.h"

namespace ramet::testing {
namespace {

using Json = nlohmann::json;

constexpr int kRounds = 15;
constexpr size_t kStreams = 1000;
constexpr size_t kStreamsPerSandbox = 100;

// It keeps its connections, as the SDKs do.
class HttpCaller {
 public:
  HttpCaller(kj::AsyncIoContext& io, const E2bClient& client)
      : io_(io),
        url_(client.url),
        key_(client.key),
        http_(kj::newHttpClient(io.provider->getTimer(), table_, io.provider->getNetwork(), nullptr)) {}

  Json create(const char* template_id) {
    return Json::parse(
        rest_of(post("/v2/sandboxes", "", Json{{"templateID", template_id}, {"timeout", 3600}}.dump())));
  }

  // Returns once the command runs.
  kj::Own<kj::AsyncInputStream> start(const Json& sandbox, const char* script) {
    const Json request = {{"process", {{"cmd", "/bin/bash"}, {"args", {"-l", "-c", script}}}},
                          {"stdin", false}};
    return post("/process.Process/Start", sandbox, enveloped(request));
  }

  void run(const Json& sandbox, const char* script) {
    if (const std::string events = rest_of(start(sandbox, script));
        events.find("exit status 0") == std::string::npos) {
      fail(ErrorCode::INTERNAL, "a command has failed: ", printable(events));
    }
  }

 private:
  kj::Own<kj::AsyncInputStream> post(const char* path, const Json& sandbox, const std::string& body) {
    kj::HttpHeaders headers(table_);
    if (sandbox.is_object()) {
      headers.add("E2b-Sandbox-Id", sandbox.at("sandboxID").get_ref<const std::string&>().c_str());
      headers.add("X-Access-Token", sandbox.at("envdAccessToken").get_ref<const std::string&>().c_str());
      headers.set(kj::HttpHeaderId::CONTENT_TYPE, "application/connect+json");
    } else {
      headers.add("X-API-Key", key_.c_str());
    }
    auto request = http_->request(kj::HttpMethod::POST, (url_ + path).c_str(), headers, body.size());
    request.body->write(body.data(), body.size()).wait(io_.waitScope);
    request.body = nullptr;
    return request.response.wait(io_.waitScope).body;
  }

  std::string rest_of(kj::Own<kj::AsyncInputStream> body) {
    const auto bytes = body->readAllBytes().wait(io_.waitScope);
    return {bytes.begin(), bytes.end()};
  }

  kj::AsyncIoContext& io_;
  std::string url_;
  std::string key_;
  kj::HttpHeaderTable table_;
  kj::Own<kj::HttpClient> http_;
};

void run_natively(Client& client, api::Vm::Client vm, const char* user) {
  auto request = vm.execRequest();
  request.getCommand().setArgv({"/bin/bash", "-l", "-c", "true"});
  request.getCommand().setUser(user);
  client.call(request.send().getProcess().waitRequest());
}

Figure measure_create(const TestNode& node) {
  Api api(node);
  HttpCaller caller(api.io, E2bClient(node));
  Figure figure{"e2b_create_and_command", "ms", "Ramet's own API", {}, {}, {1.2}};
  // The first round builds what the others restore. The native VM has the same user, from a cached step too.
  for (int round = 0; round <= kRounds; ++round) {
    const double through_e2b = millis_of([&] { caller.run(caller.create("base"), "true"); });
    remove_and_wait(node, api.client);
    const double natively = millis_of([&] {
      auto request = api.client.tenant().createRequest();
      request.getSpec().getRecipe().initUsers(1)[0].setName("user");
      run_natively(api.client, api.client.call(request).getVm(), "user");
    });
    remove_and_wait(node, api.client);
    if (round > 0) {
      figure.add(through_e2b, natively);
    }
  }
  return figure;
}

// Each stream is a command of its own, whose client reads nothing. One in a hundred prints all that it can.
Figure measure_streams() {
  raise_open_files_limit();
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  std::ignore = node.snapshot(node.create(), {"--name", "plain"});
  Api api(node);
  HttpCaller caller(api.io, E2bClient(node));
  const Json bystander = caller.create("plain");
  const auto sample = [&] {
    Samples samples(100);
    std::ranges::generate(samples, [&] { return millis_of([&] { caller.run(bystander, "true"); }); });
    return samples;
  };
  Figure figure{"e2b_command_beside_1000_streams", "ms", "no streams", {}, sample(), kNoFasterThanTheWork};
  std::vector<kj::Own<kj::AsyncInputStream>> streams;
  for (Json sandbox; streams.size() < kStreams;) {
    const bool is_first = streams.size() % kStreamsPerSandbox == 0;
    sandbox = is_first ? caller.create("plain") : sandbox;
    streams.push_back(caller.start(sandbox, is_first ? "exec yes" : "exec sleep 3600"));
  }
  // The shells have then run their profiles, and the floods have filled their sockets.
  sample();
  figure.values = sample();
  return figure;
}

}  // namespace

void measure_e2b(const Report& report) {
  std::cerr << "E2B's API\n";
  const PrivateNetwork network;
  report.print(measure_streams(), "stand-in VMM");
  const TestNode node("");
  const std::string where = host_of(node);
  report.print(measure_create(node), where);
}

}  // namespace ramet::testing
