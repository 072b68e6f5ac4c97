#include "ramet/api/gateway/preview_address.h"
#include "ramet/tests/api/previewed.h"
#include "ramet/tests/rig/anonymous_memory.h"

namespace ramet::testing {
namespace {

TEST_CASE("A preview's host name stands for one VM and one port") {
  const PreviewSite site = PreviewSite::parse("HTTPS://Preview.Example.com:443/");
  const VmId vm = VmId::generate();
  CHECK(site.origin_of({vm, 80}) == concat("https://80-", vm, ".preview.example.com"));
  CHECK(site.target_of(concat("80-", vm, ".PREVIEW.example.com:8443")).value().vm == vm);
  for (const std::string& host :
       Words{concat("0-", vm, ".preview.example.com"), concat("080-", vm, ".preview.example.com"),
             concat("65616-", vm, ".preview.example.com"), concat("80-", vm, ".example.com"),
             concat("80-", vm), "80-x.preview.example.com", ""}) {
    CHECK(!site.target_of(host));
  }
  for (const char* url :
       {"example.com", "http://127.0.0.1", "http://example.com/path", "ftp://example.com"}) {
    CHECK(failure_of([&] { PreviewSite::parse(url); }).code == ErrorCode::INVALID_ARGUMENT);
  }
}

TEST_CASE_METHOD(Previewed, "A preview needs its own token, which the guest never sees") {
  const Preview preview(node, vm, port);
  const Preview other_port(node, vm, "1");
  const Preview other_vm(node, node.fork(vm).front(), port);
  const Preview expired(node, vm, port, {"--expires-in", "1ms"});
  CHECK(Background(Preview::curl({preview.url})).wait().out == "index\n");
  CHECK(Preview::status({preview.origin}) == "401");
  for (const Preview* wrong : {&other_port, &other_vm, &expired}) {
    CHECK(Preview::status({preview.origin, "-H", "X-Ramet-Token: " + wrong->token}) == "401");
  }
  CHECK(Preview::status({Preview(node, vm, port, {"--expires-in", "1h"}).url}) == "200");

  const std::string head =
      Background(Preview::curl({concat(preview.origin, "/head?a=1&ramet_token=", preview.token, "&b=2"),
                                "--include", "--referer", preview.url, "--cookie",
                                concat("x=1; ramet_token=", preview.token, "; y=2"), "-H",
                                "X-Ramet-Token: " + preview.token, "-H", "X-Forwarded-For: 192.0.2.1"}))
          .wait()
          .out;
  CHECK(head == containing(concat("Set-Cookie: ramet_token=", preview.token, "; Path=/; HttpOnly")));
  CHECK(head == containing("GET /head?a=1&b=2 HTTP/1.1\n"));
  CHECK(head == containing("\nCookie: x=1; y=2\n"));
  CHECK(head == containing("\nX-Forwarded-For: 127.0.0.1\n"));
  CHECK(head.find(preview.token, head.find("\r\n\r\n")) == std::string::npos);

  fs::remove(node.home() / "preview.key");
  CHECK(Preview::status({preview.url}) == "401");
}

TEST_CASE_METHOD(Previewed, "Another page can link to a private preview, and not use its cookie otherwise") {
  const Preview preview(node, vm, port);
  const auto status_with = [&](const std::string& first, const std::string& second = "X-Other: 1") {
    return Preview::status(
        {preview.origin, "--cookie", "ramet_token=" + preview.token, "-H", first, "-H", second});
  };
  CHECK(status_with("Origin: " + preview.origin) == "200");
  CHECK(status_with("Origin: " + Preview(node, vm, "1").origin) == "401");
  CHECK(status_with("Sec-Fetch-Site: same-site", "Sec-Fetch-Mode: no-cors") == "401");
  CHECK(status_with("Sec-Fetch-Site: cross-site", "Sec-Fetch-Mode: navigate") == "200");
}

TEST_CASE_METHOD(Previewed, "A public port needs no token, until it is private again") {
  node.ramet({"set", vm, "--public-ports", port});
  const Preview preview(node, vm, port);
  CHECK(preview.url == preview.origin + "/");
  CHECK(Preview::status({preview.url}) == "200");
  CHECK(Preview::status({Preview(node, vm, "1").origin}) == "401");
  node.ramet({"set", vm, "--public-ports", "none"});
  CHECK(Preview::status({preview.url}) == "401");
}

TEST_CASE_METHOD(Previewed, "A preview wakes its VM, unless it is refused, and outlasts its node") {
  const Preview preview(node, vm, port);
  node.ramet({"down"});
  node.up();
  CHECK(Preview::status({preview.origin}) == "401");
  CHECK(node.state(vm) == "suspended");
  CHECK(preview.get("/").out == "index\n");
  node.ramet({"set", vm, "--idle-timeout", "1s"});
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
}

TEST_CASE_METHOD(Previewed, "Large uploads, downloads and events stream through the gateway") {
  const Preview preview(node, vm, port);
  const uint64_t before = anonymous_bytes(node.pid());
  check_upload_arrives_whole(preview, 100'000'000);
  CHECK(preview.get("/zeros/100000000").out.size() == 100'000'000);
  CHECK(anonymous_bytes(node.pid()) < before + 32 * kMiB);
  check_events_arrive_one_by_one(preview);
  CHECK(preview.get("/refuse", {"--data-binary", "@-"}, std::string(10 * kMiB, 'x')).out == "too large");
}

TEST_CASE_METHOD(Previewed, "An open stream keeps its VM awake, until its client is gone") {
  const Preview preview(node, vm, port);
  {
    const Background listener(Preview::curl({preview.at("/events")}));
    eventually("the first event came", [&] { return !listener.output_so_far().empty(); });
    node.ramet({"set", vm, "--idle-timeout", "1s"});
    const std::string witness = node.create({"--idle-timeout", "2s"});
    eventually("the timeout had passed", [&] { return node.state(witness) == "suspended"; });
    CHECK(node.state(vm) == "running");
  }
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
}

TEST_CASE_METHOD(Previewed,
                 "A WebSocket has the Host and the authentication of plain HTTP, and goes both ways") {
  const Preview preview(node, vm, port);
  check_websocket_is_like_http(preview);
  const std::string masked_message("\x81\x82\x01\x01\x01\x01ih", 8);
  CHECK(converse(concat("GET /socket?ramet_token=", preview.token, " HTTP/1.1\r\nHost: ", preview.host(),
                        "\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: x\r\n\r\n",
                        masked_message))
            .ends_with("\x81\x02hi"));
}

TEST_CASE_METHOD(Previewed, "A WebSocket that is never answered ends with its client") {
  const Preview preview(node, vm, port);
  {
    const Background waiting(
        Preview::curl({preview.at("/silence"), "-H", "Connection: Upgrade", "-H", "Upgrade: websocket"}));
    eventually("the request had arrived", [&] { return server.output_so_far().ends_with("silent\n"); });
  }
  node.ramet({"set", vm, "--idle-timeout", "1s"});
  eventually("it was suspended", [&] { return node.state(vm) == "suspended"; });
}

TEST_CASE_METHOD(Previewed, "One connection carries request after request") {
  const Preview preview(node, vm, port);
  const auto request = [&](const char* start, const char* fields) {
    return concat(start, "\r\nHost: ", preview.host(), "\r\nX-Ramet-Token: ", preview.token, "\r\n", fields,
                  "\r\n");
  };
  const std::string answers =
      converse(request("HEAD / HTTP/1.1", "") + request("POST /sink HTTP/1.1", "Content-Length: 3\r\n") +
               "abc" + request("GET / HTTP/1.0", ""));
  CHECK(answers ==
        "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n3"
        "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nindex\n");
}

TEST_CASE_METHOD(Previewed, "Chunks may have extensions and trailers, and any method passes") {
  const Preview preview(node, vm, port);
  CHECK(preview.get("/chunks").out == "one two");
  CHECK(preview.get("/chunks/cut").code != 0);

  const std::string fields =
      concat("\r\nHost: ", preview.host(), "\r\nX-Ramet-Token: ", preview.token, "\r\n");
  const std::string chunked = "POST /sink HTTP/1.1" + fields + "Transfer-Encoding: chunked\r\n\r\n";
  const std::string answers =
      converse(chunked + "A ;x=\"y\"\r\n0123456789\r\n1\r\n!\r\n0\r\nX-Sum: 1\r\n\r\n" +
               "MKCALENDAR /head HTTP/1.0" + fields + "\r\n");
  CHECK(answers.starts_with("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n11HTTP/1.1 200 OK"));
  CHECK(answers == containing("MKCALENDAR /head"));
  for (const char* chunks :
       {"1\r\nlonger\r\n0\r\n\r\n", "-1\r\n", "1 junk\r\n", "1;a\nb\r\n", "10000000000000000\r\n", "\r\n"}) {
    CAPTURE(chunks);
    CHECK(converse(chunked + chunks).starts_with("HTTP/1.1 400"));
  }
}

TEST_CASE_METHOD(Previewed, "What goes wrong on either side of the gateway is named") {
  const Preview preview(node, vm, port);
  const std::string start =
      concat("POST /sink?ramet_token=", preview.token, " HTTP/1.1\r\nHost: ", preview.host(), "\r\n");
  std::string many_fields;
  for (int count = 0; count < 256; ++count) {
    many_fields += "TE: a\r\n";
  }
  for (const std::string& request :
       Words{"\x16\x03\x01 not HTTP\r\n\r\n", "GET / HTTP/1.1\r\n\r\n", start + "Host: second\r\n\r\n",
             start + "Transfer-Encoding: gzip\r\n\r\n", start + "Transfer-Encoding: chunked\r\n\r\nxyz\r\n",
             start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
             start + "Content-Length : 0\r\n\r\n", start + "X: a\nContent-Length: 0\r\n\r\n",
             start + "X: a\r\n folded: b\r\n\r\n", start + many_fields + "\r\n",
             start + "X-Long: " + std::string(70000, 'x') + "\r\n\r\n"}) {
    CAPTURE(printable(request));
    CHECK(converse(request).starts_with("HTTP/1.1 400"));
  }
  CHECK(converse("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").starts_with("HTTP/1.1 404"));
  CHECK(Preview::status({preview.at("/garbage")}) == "502");
  CHECK(preview.get("/cut").err == containing("4 bytes"));
  CHECK(Preview(node, vm, "1").get("/").out == containing("nothing in the guest listens on port 1"));
  node.ramet({"stop", vm});
  CHECK(Preview::status({preview.url}) == "503");
  node.ramet({"rm", vm});
  CHECK(Preview::status({preview.url}) == "404");
}

TEST_CASE("The gateway takes a certificate, and finds a server that listens on IPv6 alone") {
  const TemporaryDirectory keys;
  REQUIRE(
      Background({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext",
                  "subjectAltName=DNS:*.preview.test", "-keyout", keys / "key", "-out", keys / "certificate"})
          .wait()
          .code == 0);
  const Previewed secure(concat("[gateway]\nurl = 'https://preview.test'\ncertificate = ",
                                keys / "certificate", "\nprivate_key = ", keys / "key", "\n"),
                         "::1");
  const Preview preview(secure.node, secure.vm, secure.port);
  const Words options = {"--include", "--cacert", keys / "certificate", "--connect-to",
                         "::127.0.0.1:" + secure.gateway_port()};
  const std::string answer = preview.get("/head", options).out;
  CHECK(answer == containing("X-Forwarded-Proto: https"));
  CHECK(answer == containing("; Secure"));
  CHECK(preview.get("/zeros/5000000", options).out.size() > 5'000'000);
}

TEST_CASE_METHOD(Previewed, "A port is a byte stream, each of whose directions ends by itself") {
  CHECK(node.run({"connect", vm, port}, "POST /sink HTTP/1.1\r\nContent-Length: 99\r\n\r\nshort")
            .out.ends_with("\r\n5"));
  const std::string data = random_text(10 * kMiB, 1);
  CHECK((node.run({"connect", vm, "ssh"}, data).out == data));
  CHECK(node.run({"connect", vm, "1"}).err == containing("nothing in the guest listens on port 1"));
  CHECK(node.run({"connect", vm, "0"}).code == 2);

  Background waiting(node.command({"connect", vm, port}), "GET /events HTTP/1.1\r\n\r\n");
  eventually("the first event came", [&] { return waiting.output_so_far() == containing("first"); });
  node.ramet({"suspend", vm});
  CHECK(waiting.wait().err == containing("the stream was cut"));
}

}  // namespace
}  // namespace ramet::testing
