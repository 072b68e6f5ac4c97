// Previews as platforms show them: from their own pages, under their own domain, and behind their own proxy.

#include "ramet/tests/api/previewed.h"
#include "ramet/tests/rig/browser.h"
#include "ramet/tests/rig/private_network.h"

namespace ramet::testing {
namespace {

// Only these tests' own network has that port.
constexpr const char* kOwnDomain = "[gateway]\nlisten = '127.0.0.1:8080'\nurl = 'http://preview.test:8080'\n";

TEST_CASE_METHOD(Previewed, "A preflight for a token is answered, and wakes no VM") {
  const Preview preview(node, vm, port);
  node.ramet({"suspend", vm});
  const std::string page = "Origin: https://platform.test";
  const auto answer_to = [&](Words arguments) {
    arguments.insert(arguments.end(), {"--include", "-H", page, preview.origin});
    return Background(Preview::curl(arguments)).wait().out;
  };
  const std::string preflight = answer_to({"-X", "OPTIONS", "-H", "Access-Control-Request-Method: PUT", "-H",
                                           "Access-Control-Request-Headers: content-type,x-ramet-token"});
  CHECK(preflight.starts_with("HTTP/1.1 204"));
  CHECK(preflight == containing("Access-Control-Allow-Headers: content-type,x-ramet-token"));
  CHECK(preflight.find("Allow-Credentials") == std::string::npos);
  CHECK(node.state(vm) == "suspended");

  const char* allowed = "Access-Control-Allow-Origin: https://platform.test";
  CHECK(answer_to({"-H", "X-Ramet-Token: " + preview.token}) == containing(allowed));
  CHECK(answer_to({"--cookie", "ramet_token=" + preview.token}).find(allowed) == std::string::npos);
  // A wrong token opens no public port to another site's scripts.
  node.ramet({"set", vm, "--public-ports", port});
  CHECK(answer_to({"-H", "X-Ramet-Token: wrong"}).find(allowed) == std::string::npos);
}

TEST_CASE("Only a proxy that the configuration names may say where a request came from") {
  const Previewed behind("[gateway]\ntrusted_proxies = ['127.0.0.2']\n");
  const Preview preview(behind.node, behind.vm, behind.port);
  const auto head_from = [&](const char* address) {
    return preview
        .get("/head", {"--interface", address, "--ipv4", "-H", "X-Forwarded-For: 192.0.2.1", "-H",
                       "X-Forwarded-Proto: https", "-H", "X-Forwarded-Port: 443"})
        .out;
  };
  const std::string trusted = head_from("127.0.0.2");
  CHECK(trusted == containing("X-Forwarded-For: 192.0.2.1, 127.0.0.2\n"));
  CHECK(trusted == containing("X-Forwarded-Proto: https\n"));
  const std::string other = head_from("127.0.0.3");
  CHECK(other == containing("X-Forwarded-For: 127.0.0.3\n"));
  CHECK(other == containing("X-Forwarded-Proto: http\n"));
  CHECK(other.find("X-Forwarded-Port") == std::string::npos);
}

TEST_CASE("Under another domain a guest is told that it is localhost, unless the host is to be kept") {
  enter_loopback_namespace();
  const bool keeps_host = GENERATE(false, true);
  const Previewed own(concat(kOwnDomain, "keep_host = ", keeps_host ? "true" : "false", "\n"));
  const Preview preview(own.node, own.vm, own.port);
  const auto get = [&](const std::string& path, const std::string& origin) {
    return preview.get(path, {"--include", "--connect-to", "::127.0.0.1:", "-H", "Origin: " + origin}).out;
  };
  const std::string told = keeps_host ? preview.host() : "localhost:" + own.port;
  CHECK(get("/head", preview.origin) == containing(concat("\nHost: ", told, "\n")));
  CHECK(get("/head", preview.origin) == containing(concat("\nOrigin: http://", told, "\n")));
  CHECK((keeps_host || get("/head", preview.origin) == containing("\nX-Ramet-Origin: " + preview.origin)));
  CHECK(get("/head", "http://other.test") == containing("\nOrigin: http://other.test\n"));
  CHECK(get(concat("/moved/", told, "/next"), preview.origin) ==
        containing(concat("Location: ", preview.origin, "/next")));
}

TEST_CASE("In Chromium, a private preview works in another site's frame and by its fetch",
          "[browser][previews]") {
  enter_loopback_namespace();
  const StandIn standing;
  CHECK(run_in_browser(standing.node, {"previews.test.js", standing.vm}) == containing("fail 0"));
}

TEST_CASE("Vite and Next work behind a gateway's own domain, with hot reload", "[slow][dev-servers]") {
  enter_loopback_namespace();
  const StandIn standing(kOwnDomain);
  CHECK(run_in_browser(standing.node, {"dev-servers.test.js", standing.vm}, std::chrono::minutes(3)) ==
        containing("fail 0"));
}

}  // namespace
}  // namespace ramet::testing
