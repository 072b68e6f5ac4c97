// A cached spec against a plain create, and the node's memory while an SDK makes and drops handles.

#include <fstream>
#include <iostream>

#include "ramet/actors/host/system/memory.h"
#include "ramet/cli/specs/spec_file.h"
#include "ramet/tests/rig/working_copy.h"
#include "report.h"

namespace ramet::testing {
namespace {

constexpr int kSamples = 9;
constexpr int kHandles = 10'000;
constexpr const char* kSdk = RAMET_SOURCE_DIR "/scripts/sdk";

constexpr const char* kSpec = R"(
  users = ["dev"]
  environment = { MODE = "development" }
  repositories = [{ name = "app", access = "write", user = "dev" }]
  setup = ["head --bytes 16M /dev/urandom > /var/tmp/built"]
  dev_server = { command = "exec python3 -m http.server $PORT", user = "dev" }
)";

void measure_cached_spec(const Report& report) {
  const TestNode node("");
  const std::string where = host_of(node);
  host_repository(node, "app", "hello");
  std::ofstream(node.home() / "spec.toml") << kSpec;
  const auto spec = cli::read_spec_file(node.home() / "spec.toml").spec;
  Api api(node);
  const auto time_create = [&](api::VmSpec::Reader wanted) {
    auto request = api.client.tenant().createRequest();
    request.setSpec(wanted);
    const double time = millis_of([&] { api.client.call(request); });
    remove_and_wait(node, api.client);
    api.wait_until_settled();
    return time;
  };
  time_create(*spec);
  Figure figure{"cached_spec", "ms", "a plain create"};
  for (int sample = 0; sample < kSamples; ++sample) {
    const double plain = time_create({});
    figure.add(time_create(*spec), plain);
  }
  report.print(figure, where);
}

// Only the node's side matters, and the client waits for a line at each point of measurement.
void measure_handles(const Report& report, const std::string& language) {
  std::ignore = Program{{kSdk, language, "install"}}.run();
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  Pipe input = make_pipe();
  const File output = make_memory_file("output");
  const pid_t client = Program{{"env", "RAMET_HOME=" + node.home().string(), kSdk, language, "handles",
                                concat(kHandles), node.create()},
                               input.read_end.get(),
                               output.get(),
                               STDERR_FILENO}
                           .start();
  const auto mib_at = [&](const std::string& word) {
    eventually("the client said " + word, [&] { return output.read_all().ends_with(word + "\n"); });
    const double mib = static_cast<double>(measure_process_bytes(node.pid())) / kMiB;
    check(::write(input.write_end.get(), "\n", 1), "tell the client to go on");
    return mib;
  };
  const double before = mib_at("ready");
  report.print({"node_ram_after_handles_" + language, "MiB", "before", {mib_at("done")}, {before}},
               "the tests' VMM");
  input.write_end = {};
  wait_for_process(client);
}

}  // namespace

void measure_specs(const Report& report) {
  std::cerr << "a Debian guest from a cached spec, and the SDKs' handles\n";
  measure_cached_spec(report);
  measure_handles(report, "python");
  measure_handles(report, "typescript");
}

}  // namespace ramet::testing
