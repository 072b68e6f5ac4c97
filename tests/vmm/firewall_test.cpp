#include "ramet/vmm/net/firewall.h"

#include <netinet/tcp.h>

#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using namespace vmm::net;

Policy policy_of(const Words& egress, const Words& allowed = {}, const Words& denied = {}) {
  return Policy(*Message<control::Network>::build([&](auto root) {
    root.setEgress(*parse_egress(egress));
    fill_texts(root.initAllowed(allowed.size()), allowed);
    fill_texts(root.initDenied(denied.size()), denied);
    fill_texts(root.initResolvers(1), Words{"127.0.0.53"});
    root.setMaxConnections(8);
  }));
}

Endpoint at(const char* address, uint16_t port = 443) {
  return {IpAddress::parse(address), port};
}

Endpoint guest_for(const Endpoint& remote) {
  return {Subnet::of(remote.address).guest, 40000};
}

bool sends(Firewall& firewall, Frame frame) {
  auto packet = Packet::parse(frame);
  return packet && firewall.from_guest(*packet);
}

bool receives(Firewall& firewall, Frame frame) {
  auto packet = Packet::parse(frame);
  return packet && firewall.to_guest(*packet);
}

bool connects(Firewall& firewall, const Endpoint& remote) {
  return sends(firewall, make_tcp(guest_for(remote), remote, TH_SYN, 100, 0)) &&
         receives(firewall, make_tcp(remote, guest_for(remote), TH_SYN | TH_ACK, 500, 101));
}

// A query, or with an address its answer.
Frame dns(const Words& labels, const char* address = nullptr) {
  Frame message = {0, 1, 0, 0, 0, 1, 0, address != nullptr, 0, 0, 0, 0};
  for (const std::string& label : labels) {
    message.push_back(label.size());
    message.insert(message.end(), label.begin(), label.end());
  }
  message.insert(message.end(), {0, 0, 1, 0, 1});
  if (address != nullptr) {
    message.insert(message.end(), {0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4});
    const IpAddress parsed = IpAddress::parse(address);
    message.insert(message.end(), parsed.bytes().begin(), parsed.bytes().end());
  }
  return message;
}

bool resolves(Firewall& firewall, const Words& labels, const char* address) {
  const Endpoint server = at("198.19.255.53", 53);
  return sends(firewall, make_udp(guest_for(server), server, dns(labels))) &&
         receives(firewall, make_udp(at("127.0.0.53", 53), guest_for(server), dns(labels, address)));
}

TEST_CASE("By default a guest reaches the public internet and nothing else") {
  const Policy policy = policy_of({"open"});
  for (const char* address :
       {"11.0.0.1", "172.32.0.1", "100.128.0.1", "223.255.255.255", "2600::1", "2a00::1"}) {
    CAPTURE(address);
    CHECK(policy.node_allows(IpAddress::parse(address)));
  }
  for (const char* address : {"0.0.0.0",
                              "127.0.0.1",
                              "127.255.0.9",
                              "10.0.0.1",
                              "172.16.0.1",
                              "172.31.255.255",
                              "192.168.1.1",
                              "100.64.0.1",
                              "169.254.169.254",
                              "168.63.129.16",
                              "100.100.100.200",
                              "198.19.255.1",
                              "198.19.254.2",
                              "224.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "::ffff:127.0.0.1",
                              "::ffff:11.0.0.1",
                              "64:ff9b::a00:1",
                              "2002:a00:1::",
                              "2001::1",
                              "fe80::1",
                              "fd00:ec2::254",
                              "fc00::1",
                              "fec0::1",
                              "ff02::1"}) {
    CAPTURE(address);
    CHECK(!policy.node_allows(IpAddress::parse(address)));
  }
}

TEST_CASE("The longest of an operator's ranges decides, and none leads back into the host") {
  const Policy policy = policy_of(
      {"open"}, {"10.0.0.0/8", "169.254.0.0/16", "127.0.0.1", "198.18.0.0/15", "10.9.9.9", "fd00::/8"},
      {"10.9.0.0/16", "11.0.0.0/24"});
  for (const char* address : {"10.1.2.3", "10.9.9.9", "169.254.1.1", "198.18.0.1", "11.0.1.1", "fd00::1"}) {
    CAPTURE(address);
    CHECK(policy.node_allows(IpAddress::parse(address)));
  }
  for (const char* address : {"10.9.0.1", "169.254.169.254", "127.0.0.1", "198.19.254.2", "11.0.0.1",
                              "192.168.0.1", "fd00:ec2::254", "fd72:616d:6575::2"}) {
    CAPTURE(address);
    CHECK(!policy.node_allows(IpAddress::parse(address)));
  }
}

TEST_CASE("An exception to the rule * closes a range, and any other rule opens it again") {
  Firewall firewall(policy_of({"*", "!11.0.0.0/24", "11.0.0.7", "a.test"}));
  CHECK(connects(firewall, at("11.0.1.1")));
  CHECK(connects(firewall, at("11.0.0.7")));
  CHECK(resolves(firewall, {"b", "test"}, "11.0.0.2"));
  CHECK(!connects(firewall, at("11.0.0.2")));
  CHECK(resolves(firewall, {"a", "test"}, "11.0.0.1"));
  CHECK(connects(firewall, at("11.0.0.1")));
  CHECK(failure_of([] { parse_egress({"!11.0.0.1"}); }).message == containing("is missing"));
}

TEST_CASE("A wrong egress rule is named") {
  for (const char* rule : {"", "!a.test", "*.", "a..b", "*a.test", "a.*.test", "http://a.test", "a.test:443",
                           "a b", "10.0.0.256", "10.0.0.1/8", "10.0.0.0/33", "10.0.0.0/", "::1::2", "open"}) {
    CAPTURE(rule);
    CHECK(failure_of([&] { parse_egress({"a.test", rule}); }).message == containing(concat("'", rule)));
  }
  CHECK(failure_of([] { parse_egress(Words(257, "a.test")); }).message == containing("at most 256"));
  CHECK(parse_egress({"Open"})->isOpen());
}

TEST_CASE("An allow-list admits its ranges, and the addresses of its names once they are resolved") {
  Firewall firewall(policy_of({"11.0.0.0/30", "10.0.0.0/8", "Exact.Test.", "*.wild.test"}));
  CHECK(connects(firewall, at("11.0.0.3")));
  CHECK(!connects(firewall, at("11.0.0.4")));
  CHECK(!connects(firewall, at("10.0.0.1")));
  CHECK(resolves(firewall, {"eXact", "test"}, "11.0.0.4"));
  CHECK(connects(firewall, at("11.0.0.4")));
  CHECK(resolves(firewall, {"a", "b", "wild", "test"}, "192.168.0.1"));
  CHECK(!connects(firewall, at("192.168.0.1")));
  for (const Words& name : std::vector<Words>{
           {"wild", "test"}, {"a", "exact", "test"}, {"notwild", "test"}, {"a.wild", "test"}, {}}) {
    CHECK(!resolves(firewall, name, "11.0.0.5"));
  }
  CHECK(!connects(firewall, at("198.19.255.53", 53)));
  CHECK(!receives(firewall, make_udp(at("11.0.0.5"), guest_for(at("11.0.0.5")), {})));
  // Only the host's resolver is believed.
  CHECK(receives(
      firewall, make_udp(at("11.0.0.3", 53), guest_for(at("11.0.0.3")), dns({"exact", "test"}, "11.0.0.5"))));
  CHECK(!connects(firewall, at("11.0.0.5")));
}

TEST_CASE("Without egress not even names resolve, and the resolver is never reached by its own address") {
  Firewall closed(policy_of({"none"}));
  CHECK(!resolves(closed, {"a", "test"}, "11.0.0.1"));
  CHECK(!connects(closed, at("11.0.0.1")));
  CHECK(!connects(closed, at("2600::1")));
  Firewall open(policy_of({"open"}));
  CHECK(resolves(open, {"a", "test"}, "11.0.0.1"));
  CHECK(!connects(open, at("127.0.0.53", 53)));
  CHECK(!connects(open, at("198.19.255.53", 22)));
  CHECK(!sends(open, make_tcp(at("11.0.0.9"), at("11.0.0.1"), TH_SYN, 0, 0)));
}

TEST_CASE("A frame that libslirp might read otherwise is dropped") {
  Firewall firewall(policy_of({"open"}));
  const Frame good = make_udp(guest_for(at("11.0.0.1")), at("11.0.0.1"), Frame(20));
  REQUIRE(sends(firewall, good));
  const auto [offset, value] = GENERATE(std::pair(12, 0x81),   // A VLAN tag.
                                        std::pair(14, 0x46),   // Options.
                                        std::pair(17, 0xff),   // Longer than the frame.
                                        std::pair(20, 0x20),   // A first fragment.
                                        std::pair(21, 0x01),   // A later one.
                                        std::pair(23, 4),      // IP in IP.
                                        std::pair(39, 0x09));  // UDP's length differs.
  Frame bad = good;
  bad[offset] = value;
  CHECK(!sends(firewall, bad));
  CHECK(!sends(firewall, Frame(good.begin(), good.begin() + offset)));
}

TEST_CASE("A stricter policy and a restore reset connections, with the number that each end expects") {
  Firewall firewall(policy_of({"open"}));
  REQUIRE(resolves(firewall, {"kept", "test"}, "11.0.0.1"));
  REQUIRE(connects(firewall, at("11.0.0.1")));
  REQUIRE(connects(firewall, at("2600::2")));
  REQUIRE(sends(firewall, make_tcp(guest_for(at("2600::2")), at("2600::2"), TH_ACK, 101, 777)));

  auto resets = firewall.set_policy(policy_of({"kept.test"}));
  CHECK(resets.to_guest ==
        std::vector<Frame>{make_tcp(at("2600::2"), guest_for(at("2600::2")), TH_RST, 777, 0)});
  CHECK(resets.to_host ==
        std::vector<Frame>{make_tcp(guest_for(at("2600::2")), at("2600::2"), TH_RST, 101, 0)});
  firewall.note_resets_delivered();

  const auto state = Message<saved::Net>::build([&](auto root) { firewall.save(root); });
  Firewall fork(policy_of({"kept.test"}));
  CHECK(fork.restore(*state) ==
        std::vector<Frame>{make_tcp(at("11.0.0.1"), guest_for(at("11.0.0.1")), TH_RST, 501, 0)});
  CHECK(connects(fork, at("11.0.0.1")));
  Firewall stranger(policy_of({"other.test"}));
  stranger.restore(*state);
  CHECK(!connects(stranger, at("11.0.0.1")));
}

}  // namespace
}  // namespace ramet::testing
