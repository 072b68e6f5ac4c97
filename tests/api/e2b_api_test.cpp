// E2B's API on the stand-in VMM. Its commands run on this host, so its sandboxes come from a plain snapshot,
// and never from a built-in template.

#include "ramet/tests/rig/e2b_client.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using Json = nlohmann::json;

const TestNode& with_tenants(const TestNode& node) {
  node.up();
  for (const char* tenant : {"ours", "theirs"}) {
    node.ramet({"tenant", "set", tenant});
  }
  const std::string vm = node.create({"--tenant", "ours"});
  node.ramet({"snapshot", vm, "--name", "plain", "--tenant", "ours"});
  node.ramet({"rm", vm});
  return node;
}

struct Sandboxes {
  [[nodiscard]] Json create(Json wishes = Json::object()) const {
    wishes["templateID"] = "plain";
    const auto created = client.rest("POST", "/v2/sandboxes", wishes.dump());
    INFO(created.body);
    REQUIRE(created.status == 201);
    return created.json();
  }

  static std::string path_of(const Json& sandbox) {
    return "/sandboxes/" + sandbox["sandboxID"].get<std::string>();
  }

  static Words starting(const Json& sandbox) {
    return E2bClient::to(
        sandbox, {"--no-buffer", "-H", "Content-Type: application/connect+json", "--data-binary", "@-"});
  }

  static std::string start_of(const std::string& script) {
    return enveloped({{"process", {{"cmd", "sh"}, {"args", {"-c", script}}}}});
  }

  TestNode node{TestNode::with_test_vmm()};
  E2bClient client{with_tenants(node), "ours"};
  TemporaryDirectory files;
};

TEST_CASE_METHOD(Sandboxes, "One tenant's E2B key reaches nothing of another's, by any route") {
  const Json sandbox = create();
  const std::string path = path_of(sandbox);
  const std::string snapshot = client.rest("POST", path + "/snapshots").json()["snapshotID"];
  REQUIRE(client.rest("POST", path + "/snapshots", R"({"name": "app"})").status == 201);
  const std::string build = client.rest("POST", "/v3/templates", R"({"name": "app"})").json()["buildID"];

  // An administrator's key has the tenant "default".
  E2bClient other(node, "theirs");
  other.key = GENERATE(false, true) ? node.value({"token", "create", "--admin"}) : other.key;
  const std::vector<std::array<std::string, 3>> requests = {
      {"GET", path, ""},
      {"DELETE", path, ""},
      {"POST", path + "/timeout", R"({"timeout": 1})"},
      {"POST", path + "/pause", ""},
      {"POST", path + "/connect", ""},
      {"POST", "/v2" + path + "/connect", ""},
      {"POST", path + "/fork", ""},
      {"PUT", path + "/network", ""},
      {"GET", path + "/metrics", ""},
      {"POST", path + "/snapshots", ""},
      {"POST", "/sandboxes", R"({"templateID": "app"})"},
      {"POST", "/v2/sandboxes", Json{{"templateID", snapshot}}.dump()},
      {"DELETE", "/templates/app", ""},
      {"DELETE", "/templates/" + snapshot, ""},
      {"GET", "/templates/aliases/app", ""},
      {"GET", "/templates/app/tags", ""},
      {"POST", "/templates/tags", R"({"target": "app", "tags": ["x"]})"},
      {"DELETE", "/templates/tags", R"({"name": "app", "tags": ["default"]})"},
      {"POST", "/v2/templates/app/builds/" + build, R"({"fromTemplate": "app"})"},
      {"GET", "/templates/app/builds/" + build + "/status", ""}};
  for (const auto& [method, target, body] : requests) {
    CAPTURE(method, target);
    CHECK(other.rest(method, target, body).status == 404);
  }
  CHECK(other.rest("GET", "/v2/sandboxes").body == "[]");
  CHECK(other.rest("GET", "/snapshots").body == "[]");

  // Nor does the access token of another sandbox, even of the same tenant, or a traffic token.
  const Json sibling = create();
  for (const Json& token :
       {Json(other.key), sibling["envdAccessToken"], sandbox["trafficAccessToken"], Json("")}) {
    const Json forged = {{"sandboxID", sandbox["sandboxID"]}, {"envdAccessToken", token}};
    for (const char* target :
         {"/files?path=/etc/hostname", "/process.Process/List", "/filesystem.Filesystem/Stat"}) {
      CHECK(std::set{401, 502}.contains(client.curl(target, E2bClient::to(forged)).status));
    }
    CHECK(std::set{401, 403, 502}.contains(
        client.curl("/", E2bClient::to(forged, {"-H", "E2b-Sandbox-Port: 8000"})).status));
  }
  CHECK(client.curl("/v2/sandboxes", {}).status == 401);
  CHECK(client.curl("/v2/sandboxes", {"-H", "X-API-Key: e2b_00"}).status == 401);
  CHECK(client.rest("GET", path).json()["state"] == "running");
}

TEST_CASE_METHOD(Sandboxes,
                 "A sandbox's access token is for that one VM, is audited, and ends with its key") {
  const Json sandbox =
      create({{"envVars", Json::object()}, {"metadata", {{"job", "7"}, {"odd key", "private"}}}});
  const std::string token = sandbox["envdAccessToken"];
  CHECK(node.list({"--label", "job=7"}) == Words{sandbox["sandboxID"]});
  CHECK(node.run_with_token(token, {"exec", sandbox["sandboxID"], "--", "true"}).code == 0);
  CHECK(node.run_with_token(token, {"ls"}).code == 1);

  Background following(client.command("/process.Process/Start", starting(sandbox)), start_of("sleep 1000"));
  eventually("it had started", [&] { return following.output_so_far() == containing("pid"); });
  const std::string key_id = Json::parse(node.ramet({"token", "ls", "--json"}))[0]["id"];
  node.ramet({"token", "revoke", key_id});
  CHECK(following.wait().out == containing(R"("code":"unauthenticated")"));
  CHECK(client.curl("/health", E2bClient::to(sandbox)).status == 401);
  const std::string audit = read_file(node.home() / "audit.log");
  CHECK(audit == containing(concat(R"("token":")", key_id, R"(","tenant":"ours","call":"Vm.exec")")));
  CHECK(audit != containing("private"));
}

TEST_CASE_METHOD(Sandboxes,
                 "A sandbox's ports are public only if the operator allows it, and an attempt says so") {
  const Json sandbox = create();
  const std::string host =
      concat("http://1-", sandbox["sandboxID"].get<std::string>(), ".", sandbox["domain"].get<std::string>());
  const auto visit = client.curl(host, {});
  CHECK(visit.status == 403);
  CHECK(visit.body == containing("e2b.public_ports"));
  CHECK(
      client
          .curl(host, {"-H", "E2B-Traffic-Access-Token: " + sandbox["trafficAccessToken"].get<std::string>()})
          .head == containing("X-Ramet-Error: portClosed"));
  CHECK(
      client
          .curl("/execute", {"-H", "E2b-Sandbox-Id: " + sandbox["sandboxID"].get<std::string>(), "-H",
                             "E2b-Sandbox-Port: 49999", "-H",
                             "E2B-Traffic-Access-Token: " + sandbox["trafficAccessToken"].get<std::string>()})
          .status == 401);
  const auto asked = client.rest("POST", "/sandboxes",
                                 R"({"templateID": "plain", "network": {"allowPublicTraffic": true}})");
  CHECK(asked.status == 403);
  CHECK(asked.body == containing("e2b.public_ports"));
}

TEST_CASE_METHOD(Sandboxes, "Garbled, huge, slow and unoffered requests get errors in E2B's form") {
  const Json sandbox = create();
  Background slow(client.command("/sandboxes",
                                 {"-H", "X-API-Key: " + client.key, "-H", "Content-Length: 100", "-d", "{"}));
  const auto with = [](const std::string& fields) { return R"({"templateID": "plain", )" + fields + "}"; };
  const std::vector<std::pair<std::string, const char*>> requests = {
      {"{", "not valid JSON"},
      {"[]", "must be a JSON object"},
      {std::string(100'000, '['), "nested more than"},
      {Json(std::vector<Json>(1'000'000, Json::object())).dump(), "must be a JSON object"},
      {with(R"("autoResume": {"enabled": true})"), "needs autoPause"},
      {std::string(5 * kMiB, ' '), "more than 4 MiB"},
      {with(R"("timeout": -1)"), "timeout must be"},
      {with(R"("timeout": 1e9)"), "from 0 to 31536000"},
      {with(R"("metadata": {"a": 1})"), "metadata may hold only text"},
      {with(R"("metadata": {"a": ")" + std::string(40'000, 'x') + "\"}"), "may take 32 KiB"},
      {with(R"("network": {"denyOut": ["x"]})"), "'x'"},
      {with(R"("volumeMounts": [{}])"), "doesn't offer volumeMounts"},
      {with(R"("network": {"egressProxy": {"address": "a"}})"), "doesn't offer network.egressProxy"}};
  for (const auto& [body, cause] : requests) {
    const auto refused = client.rest("POST", "/sandboxes", body);
    CHECK(refused.json()["code"] == 400);
    CHECK(refused.json()["message"].get<std::string>() == containing(cause));
  }
  constexpr int kCurlTlsError = 35;
  CHECK(Background(client.command("https" + client.url.substr(4), {"--max-time", "30"})).wait().code ==
        kCurlTlsError);
  CHECK(client.rest("GET", "/volumes").json() ==
        Json{{"code", 501}, {"message", "Ramet doesn't offer GET /volumes"}});
  CHECK(client.rest("GET", "/v2/sandboxes?nextToken=x%00").status == 400);

  for (const std::string& body :
       Words{"", "garbage", std::string("\0\xff\xff\xff\xff", 5), enveloped({{"process", 1}})}) {
    CHECK(client.curl("/process.Process/Start", starting(sandbox), body).body ==
          containing(R"({"error":{"code":"invalid_argument")"));
  }
  const std::string upload = "/files?path=" + (files / "file").string();
  for (const char* field : {"Content-Encoding: gzip", "Content-Type: multipart/form-data; boundary=x"}) {
    CHECK(client.curl(upload, E2bClient::to(sandbox, {"-H", field, "-d", "garbage"})).json()["code"] == 400);
  }
  CHECK(slow.wait().out == containing("stood still for more than 10 seconds"));
  CHECK(node.list().size() == 1);
}

TEST_CASE_METHOD(Sandboxes, "1 GB passes through /files in each direction in flat memory") {
  const Json sandbox = create({{"timeout", 3600}});
  std::ofstream(files / "source") << random_text(kMiB, 1);
  fs::resize_file(files / "source", 1'000'000'000);
  const std::string target = "/files?path=" + (files / "target").string();
  const uint64_t before = node.peak_memory_bytes();
  CHECK(client.curl(target, E2bClient::to(sandbox, {"--form", "file=@" + (files / "source").string()}))
            .status == 200);
  CHECK(client.curl(target, E2bClient::to(sandbox, {"--output", files / "copy"})).status == 200);
  CHECK(node.peak_memory_bytes() - before < 32 * kMiB);
  CHECK(Background({"cmp", files / "source", files / "copy"}).wait().code == 0);
}

TEST_CASE_METHOD(Sandboxes, "Sandboxes are listed in pages, in either order, without other VMs") {
  Words ids = {create()["sandboxID"]};
  std::ignore = node.create({"--tenant", "ours"});
  for (const Json& fork : client.rest("POST", "/sandboxes/" + ids[0] + "/fork", R"({"count": 4})").json()) {
    ids.push_back(fork["sandbox"]["sandboxID"]);
  }
  std::ranges::sort(ids);
  for (const char* order : {"asc", "desc"}) {
    Words listed;
    std::string token;
    do {
      const auto page = client.curl(concat("/v2/sandboxes?limit=2&order=", order),
                                    {"-H", "X-API-Key: " + client.key, "--url-query", "nextToken=" + token});
      std::ranges::transform(page.json(), std::back_inserter(listed),
                             [](const Json& each) { return each["sandboxID"]; });
      std::istringstream rest(page.head.substr(std::min(page.head.size(), page.head.find("X-Next-Token: "))));
      token.clear();
      rest >> token >> token;
    } while (!token.empty());
    CHECK(listed == ids);
    std::ranges::reverse(ids);
  }
}

TEST_CASE_METHOD(Sandboxes,
                 "A paused sandbox ends its streams and outlives its timeout, and one that runs doesn't") {
  const Json paused = create();
  Background following(client.command("/process.Process/Start", starting(paused)), start_of("sleep 1000"));
  eventually("it had started", [&] { return following.output_so_far() == containing("pid"); });
  CHECK(client.rest("POST", path_of(paused) + "/pause").status == 204);
  CHECK(following.wait().out == containing("was not found"));
  CHECK(client.rest("POST", path_of(paused) + "/pause").status == 409);
  node.ramet({"set", paused["sandboxID"], "--lifetime", "1s"});

  const Json stopping = create({{"timeout", 1}, {"autoPause", true}, {"autoPauseMemory", false}});
  const Json running = create({{"timeout", 2}});
  eventually("its timeout had killed it", [&] { return client.rest("GET", path_of(running)).status == 404; });
  eventually("its timeout had stopped it", [&] { return node.state(stopping["sandboxID"]) == "stopped"; });
  for (const Json& sandbox : {paused, stopping}) {
    CHECK(client.curl("/health", E2bClient::to(sandbox)).status == 502);
    CHECK(client.rest("POST", path_of(sandbox) + "/connect").status == 201);
    CHECK(client.curl("/health", E2bClient::to(sandbox)).status == 204);
  }
}

TEST_CASE_METHOD(Sandboxes, "No timeout deletes a sandbox once a pause has been answered") {
  const Json sandbox = create();
  SECTION("whose guest had powered off") {
    node.ramet({"stop", sandbox["sandboxID"]});
    CHECK(client.rest("POST", path_of(sandbox) + "/pause").status == 409);
  }
  SECTION("whose client keeps extending its timeout") {
    Background extending(
        client.command(path_of(sandbox) + "/timeout?[1-200]",
                       {"--parallel", "-H", "X-API-Key: " + client.key, "-d", R"({"timeout": 600})"}));
    CHECK(client.rest("POST", path_of(sandbox) + "/pause").status == 204);
    extending.wait();
  }
  CHECK(node.inspect(sandbox["sandboxID"])["after_lifetime"] == "suspend");
}

TEST_CASE("A sandbox without rules gets its node's default egress") {
  const TestNode node(TestNode::with_test_vmm() + "egress = 'none'\n");
  const E2bClient client(with_tenants(node), "ours");
  const auto egress_for = [&](const Json& network) {
    const auto created =
        client.rest("POST", "/sandboxes", Json{{"templateID", "plain"}, {"network", network}}.dump());
    return node.inspect(created.json()["sandboxID"])["egress"];
  };
  CHECK(egress_for(nullptr) == "none");
  CHECK(egress_for({{"denyOut", {"192.0.2.0/24"}}}) == Json::array({"*", "!192.0.2.0/24"}));
}

TEST_CASE_METHOD(Sandboxes, "E2B's API holds a tenant to its quota") {
  node.ramet({"tenant", "set", "ours", "--vms", "1"});
  const Json sandbox = create();
  CHECK(client.rest("POST", "/sandboxes", R"({"templateID": "plain"})").status == 429);
  CHECK(client.rest("POST", path_of(sandbox) + "/fork").status == 429);
}

}  // namespace
}  // namespace ramet::testing
