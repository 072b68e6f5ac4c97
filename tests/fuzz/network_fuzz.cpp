#include "driver.h"
#include "ramet/vmm/devices/net.h"

namespace ramet::fuzz {
namespace {

using namespace vmm::net;

constexpr std::array kAddresses = {
    "11.0.0.1",  "11.0.0.53", "198.19.255.53", "198.19.255.1",         "10.0.0.1",
    "127.0.0.1", "2600::1",   "2600::53",      "fd72:616d:6574:1::53", "::1"};

// A sound frame to or from a remote address, perhaps changed, or else any bytes.
Frame make_frame(Input& input, bool from_guest) {
  const uint8_t choice = input.take();
  if (choice % 4 == 0) {
    const Bytes bytes = input.take_some();
    return {bytes.begin(), bytes.end()};
  }
  Endpoint target{IpAddress::parse(input.pick(kAddresses)), input.pick(std::array<uint16_t, 3>{80, 53, 7})};
  Endpoint source{Subnet::of(target.address).guest, static_cast<uint16_t>(input.take() % 8)};
  if (!from_guest) {
    std::swap(source, target);
  }
  Frame frame = choice % 4 == 1
                    ? make_udp(source, target, input.take_some())
                    : make_tcp(source, target, input.take(), input.take<uint32_t>(), input.take<uint32_t>());
  for (int changes = choice / 64; changes > 0; --changes) {
    frame[input.take() % frame.size()] = input.take();
  }
  return frame;
}

// What the firewall lets out must be for an address that the node allows, or for a resolver.
void try_firewall(Input& input, Firewall& firewall, bool from_guest) {
  Frame frame = make_frame(input, from_guest);
  auto packet = Packet::parse(frame);
  if (!packet || !(from_guest ? firewall.from_guest(*packet) : firewall.to_guest(*packet))) {
    return;
  }
  const Packet passed = Packet::parse(frame).value();
  const IpAddress& target = passed.target.address;
  require(!from_guest || passed.kind == Packet::Kind::kNeighbourly || firewall.policy().node_allows(target) ||
              (passed.kind == Packet::Kind::kPing && target == Subnet::of(target).gateway),
          "no packet leaves for a forbidden address");
}

}  // namespace

void fuzz_net(Input& input) {
  static const std::array policies = {make_policy({"open"}), make_policy({"none"}),
                                      make_policy({"a", "*.b", "2600::/16"})};
  Driver driver;
  vmm::Net net(policies[0]);
  Firewall firewall(policies[0]);
  constexpr std::array<uint8_t, 12> kHeader{};
  for (bool going = true; going && !input.empty(); going = driver.let_work(net)) {
    switch (input.take() % 8) {
      case 0:
        driver.scribble(input);
        break;
      case 1:
        driver.offer(0, {{{}, input.take() + 1U}});
        break;
      case 2:
        net.set_policy(input.pick(policies));
        firewall.set_policy(input.pick(policies));
        break;
      case 3:
      case 4:
        try_firewall(input, firewall, input.take() % 2 == 0);
        break;
      default:
        driver.offer(1, {{kHeader}, {make_frame(input, true)}});
    }
  }
}

}  // namespace ramet::fuzz
