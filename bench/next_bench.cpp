// The first response of a Next.js dev server in a new VM.

#include <iostream>

#include "debian_guests.h"

namespace ramet::testing {
namespace {

constexpr int kRounds = 5;
constexpr int kWarmingRequests = 3;
constexpr std::chrono::minutes kPatience{5};
constexpr const char* kRequest = "GET / HTTP/1.0\r\nHost: localhost\r\n\r\n";
constexpr const char* kGoodAnswer = "HTTP/1.1 200";

// The image's script returns once the server has answered.
constexpr const char* kServe = "/srv/app/serve";

Clock::time_point ask_ramet(Api& api, const std::string& vm) {
  const auto received = std::make_shared<TimingSink::Received>();
  auto connect = api.client.vm(vm).connectRequest();
  connect.setPort(kForwardedPort);
  connect.setOutput(kj::heap<TimingSink>(received));
  auto connected = connect.send();
  auto write = connected.getInput().writeRequest();
  write.setData(data_of(bytes_of(std::string_view(kRequest))));
  api.client.call(write);
  const auto deadline = Clock::now() + kPatience;
  while (received->text.size() < std::strlen(kGoodAnswer) && Clock::now() < deadline) {
    api.io.provider->getTimer().afterDelay(50 * kj::MILLISECONDS).wait(api.io.waitScope);
  }
  require_answer(received->text, kGoodAnswer);
  return received->first;
}

Clock::time_point ask_qemu(Api& api) {
  auto address =
      api.io.provider->getNetwork().parseAddress("127.0.0.1", kForwardedPort).wait(api.io.waitScope);
  auto stream = address->connect().wait(api.io.waitScope);
  stream->write(kRequest, std::strlen(kRequest)).wait(api.io.waitScope);
  std::string answer(std::strlen(kGoodAnswer), 0);
  stream->read(answer.data(), answer.size()).wait(api.io.waitScope);
  require_answer(answer, kGoodAnswer);
  return Clock::now();
}

// On anonymous RAM, which gets huge pages.
double time_cold_start(const LinuxHost& host) {
  const auto start = Clock::now();
  QemuPeer qemu(debian_on_qemu(host, Writes::kDropped));
  await_shell(qemu);
  require_answer(shell(qemu, kServe), "served");
  return millis(Clock::now() - start);
}

}  // namespace

Figures compare_next(const LinuxHost& host) {
  Api api(host.node);
  const std::string warm = concat("for _ in {1..", kWarmingRequests, "}; do ", kServe, "; done; sync");
  const std::string original = host.node.create();
  require_answer(host.node.shell(original, kServe), "served");
  host.node.shell(original, warm);
  const std::string snapshot = host.node.snapshot(original);
  remove_and_wait(host.node, api.client);

  const double cold = time_cold_start(host);
  QemuImage image;
  {
    QemuPeer qemu(debian_on_qemu(host, Writes::kKept), make_memory_file("ram"));
    await_shell(qemu);
    require_answer(shell(qemu, kServe), "served");
    await_quiet(qemu);
    shell(qemu, warm);
    image = qemu.stop_and_copy();
  }

  Figure first{"first_response_of_next_dev", "ms", "QEMU's restore", {}, {}, {1}};
  for (int round = 0; round < kRounds; ++round) {
    auto start = Clock::now();
    {
      const QemuPeer qemu(debian_on_qemu(host, Writes::kDropped), image);
      first.peer_values.push_back(millis(ask_qemu(api) - start));
    }
    start = Clock::now();
    auto request = api.client.tenant().createRequest();
    request.getSpec().setSnapshot(snapshot);
    first.values.push_back(millis(ask_ramet(api, api.client.call(request).getInfo().getId()) - start));
    remove_and_wait(host.node, api.client);
  }
  return {first, {first.name, "ms", "booting and starting it on QEMU", first.values, {cold}, {0.1}}};
}

void measure_next(const Report& report) {
  std::cerr << "a Next.js dev server in a new VM\n";
  Program recipe{{RAMET_SOURCE_DIR "/bench/next/make-recipe"}};
  recipe.errors = STDERR_FILENO;
  measure_on_linux_host(report, "next", lines_of(recipe.run()).at(0), 2 * kGiB);
}

}  // namespace ramet::testing
