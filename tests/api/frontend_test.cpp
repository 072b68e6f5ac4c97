#include <arpa/inet.h>
#include <sys/socket.h>

#include "ramet/storage/layers/file_capability.h"
#include "ramet/tests/rig/certificate.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// Sends bytes, and returns all that comes back until the other side closes.
std::string exchange(const File& socket, std::string_view bytes) {
  ::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  std::string answer;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::recv(socket.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    answer.append(buffer.data(), count);
  }
  return answer;
}

struct NodeOnTcp {
  NodeOnTcp() {
    make_certificate(node.home() / "cert.pem", node.home() / "key.pem");
    node.up();
    const std::string log = read_file(node.home() / "node.log");
    port = std::stoi(log.substr(log.find("TCP port ") + 9));
    token = lines_of(read_file(node.home() / "admin.token")).at(0);
  }

  [[nodiscard]] Failure list_with(const std::string& given_token,
                                  const fs::path& authority = "cert.pem") const {
    return failure_of([&] {
      Api api(Target{"", concat("localhost:", port), given_token,
                     authority.empty() ? "" : node.home() / authority});
      api.client.call(api.client.tenant().listVmsRequest());
    });
  }

  [[nodiscard]] File connect() const {
    File socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    REQUIRE(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
    return socket;
  }

  TestNode node{TestNode::with_test_vmm() +
                "[api]\nlisten = '127.0.0.1:0'\ncertificate = 'cert.pem'\nprivate_key = 'key.pem'\n"};
  uint16_t port = 0;
  std::string token;
};

TEST_CASE_METHOD(NodeOnTcp, "TCP needs TLS and the token") {
  CHECK(list_with(token).message.empty());
  CHECK(list_with("").code == ErrorCode::UNAUTHENTICATED);
  CHECK(list_with("").message == containing("needs a token"));
  CHECK(list_with(token + "x").code == ErrorCode::UNAUTHENTICATED);
  CHECK(list_with(token, "").message == containing("not trusted"));
  CHECK(list_with(token, "").message == containing("set RAMET_CA_FILE"));
  CHECK(exchange(connect(), "GET / HTTP/1.1\r\n\r\n").size() < 16);
  CHECK(list_with(token).message.empty());
  CHECK((fs::status(node.home() / "admin.token").permissions() & fs::perms::others_all) == fs::perms::none);
  CHECK((fs::status(node.home() / "ramet.sock").permissions() & fs::perms::others_all) == fs::perms::none);
}

TEST_CASE_METHOD(NodeOnTcp, "A node that doesn't answer on TCP is not put down to its authority") {
  node.ramet({"down"});
  CHECK(list_with(token, "").code == ErrorCode::UNAVAILABLE);
  CHECK_FALSE(list_with(token, "").message == containing("RAMET_CA_FILE"));
}

TEST_CASE_METHOD(NodeOnTcp, "A connection that never logs in is closed, and one that did stays") {
  Api api(Target{"", concat("localhost:", port), token, node.home() / "cert.pem"});
  api.client.call(api.client.tenant().listVmsRequest());
  CHECK(exchange(connect(), "").empty());
  CHECK(api.client.call(api.client.tenant().listVmsRequest()).getVms().size() == 0);
}

TEST_CASE("A peer that opens more calls than it may is cut off") {
  auto io = kj::setupAsyncIo();
  auto pipe = io.provider->newTwoWayPipe();
  const auto server =
      Connection::guarded(kj::mv(pipe.ends[0]), io.provider->getTimer(),
                          capnp::Capability::Client(kj::heap<api::Gateway::Server>()), {kMiB, 8});
  auto client = Connection::plain(kj::mv(pipe.ends[1]), nullptr);
  auto gateway = client->peer<api::Gateway>();
  const auto answer = [&](auto&& call) { return failure_of([&] { call.wait(io.waitScope); }).message; };
  for (int call = 0; call < 20; ++call) {
    CHECK(answer(gateway.loginRequest().send()) == containing("not implemented"));
  }
  kj::Vector<kj::Promise<void>> open;
  while (open.size() < 9) {
    open.add(done(gateway.loginRequest().send()));
  }
  CHECK(answer(gateway.loginRequest().send()) == containing("8 calls"));
}

TEST_CASE("A garbled message is answered with its fault, and the node lives on") {
  const TestNode node(TestNode::with_test_vmm());
  node.up();
  const auto answer_to = [&](std::string_view bytes) {
    return exchange(connect_to(node.home() / "ramet.sock"), bytes);
  };
  using namespace std::string_view_literals;
  // The words are Cap'n Proto's, and differ between its versions.
  const bool old = CAPNP_VERSION_MAJOR < 1;
  CHECK(answer_to("GET / HTTP/1.1\r\n\r\n") == containing(old ? "too many segments" : "exceeds size limit"));
  CHECK(answer_to("\0\0\0\0\xff\xff\xff\x0f"sv) == containing(old ? "too large" : "exceeds size limit"));
  CHECK(answer_to("\0\0\0\0\1\0\0\0\xf0\xff\0\0\1\0\1\0"sv) == containing("out-of-bounds"));

  // Well framed, with anything inside.
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const File socket = connect_to(node.home() / "ramet.sock");
    std::string message = concat("\0\0\0\0\x10\0\0\0\0\0\0\0\1\0\1\0"sv, random_text(15 * 8, seed));
    message[16] = static_cast<char>(seed % 14);
    message[17] = 0;
    ::send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
    ::shutdown(socket.get(), SHUT_WR);
    exchange(socket, "");
  }
  CHECK(node.state(node.create()) == "running");
}

}  // namespace
}  // namespace ramet::testing
