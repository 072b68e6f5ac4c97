#include <capnp/dynamic.h>

#include <boost/algorithm/string/replace.hpp>

#include "ramet/cli/specs/grants.h"
#include "ramet/cli/specs/spec_file.h"
#include "ramet/cli/specs/spec_options.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

using namespace cli;

constexpr const char* kVariable = "RAMET_TEST_VALUE";

// In Cap'n Proto's own notation.
template <typename Reader>
std::string text_of(Reader reader) {
  return kj::str(capnp::toDynamic(reader)).cStr();
}

// Undoes the wrapping of a long literal.
std::string unwrapped(const std::string& text) {
  std::string joined;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    joined += (joined.empty() ? "" : " ") + word;
  }
  return joined;
}

struct Specs {
  Specs() { ::setenv(kVariable, "from outside", 1); }
  ~Specs() { ::unsetenv(kVariable); }

  [[nodiscard]] fs::path write(const std::string& text) const {
    std::ofstream(directory / "vm.toml") << text;
    return directory / "vm.toml";
  }

  [[nodiscard]] Message<api::VmSpec> read(const std::string& text) const {
    return read_spec_file(write(text)).spec;
  }

  [[nodiscard]] Message<api::VmSpec> compose(const std::string& text, CreateOptions options,
                                             const Traits& traits = {}) const {
    options.spec_file = write(text);
    return compose_spec(options, traits);
  }

  void check_recipe(const std::string& text, const std::string& expected) const {
    std::string whole = unwrapped(expected);
    CHECK(text_of(read(text)->getRecipe()) == whole.insert(whole.size() - 1, ", entrypoint = false"));
  }

  [[nodiscard]] std::string complaint(const std::string& text) const {
    const Failure failure = failure_of([&] { std::ignore = read(text); });
    CHECK(failure.code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure.message.starts_with(concat((directory / "vm.toml").string(), ", line ")));
    return failure.message;
  }

  TemporaryDirectory directory;
};

TEST_CASE_METHOD(Specs, "A spec describes the VM itself") {
  const auto spec = read(R"(
    image = "other"
    cpus = 2
    memory = "1G"
    disk = "2G"
    build_egress = "open"
    labels = { b = "2", "a.z" = "1" }
    grants = ["app:write",
              { url = "https://example.com/a.git", username = "me", password_env = "RAMET_TEST_VALUE" }]
    [policy]
    idle_timeout = "1m"
    persistence = "sticky"
    priority = 7
    egress = ["example.com"]
    public_ports = [80, 3000])");
  CHECK(view(spec->getImage()) == "other");
  CHECK(spec->getCpus().getCount() == 2);
  CHECK(spec->getMemory().getBytes() == kGiB);
  CHECK(spec->getDisk().getBytes() == 2 * kGiB);
  CHECK(spec->getBuildEgress().getValue().isOpen());
  CHECK(text_of(spec->getLabels()) == R"([(key = "a.z", value = "1"), (key = "b", value = "2")])");
  CHECK(text_of(spec->getGrants()) == unwrapped(R"(
      [(source = (hosted = "app"), access = write),
       (source = (outside = (url = "https://example.com/a.git", username = "me", password = "from outside")),
        access = read)])"));
  CHECK(text_of(spec->getPolicy()) == unwrapped(R"(
      (idleTimeout = (millis = 60000), persistence = (value = sticky), priority = (value = 7),
       egress = (value = (allow = ["example.com"])), publicPorts = (value = [80, 3000]),
       lifetime = (unchanged = void), afterLifetime = (unchanged = void), notes = (unchanged = void)))"));
  CHECK(view(read("snapshot = 'base'")->getSnapshot()) == "base");
}

TEST_CASE_METHOD(Specs, "A spec's steps have short forms and long ones") {
  check_recipe("users = ['a', { name = 'b', groups = ['adm'], sudo = true }]",
               R"((users = [(name = "a", sudo = false), (name = "b", groups = ["adm"], sudo = true)]))");
  check_recipe("directory = '/srv'\npackages = ['jq', 'git=1']\n[environment]\nA = '$(b) \"c\"'",
               R"x((environment = [(name = "A", value = "$(b) \"c\"")],
          directory = "/srv", packages = ["jq", "git=1"]))x");
  check_recipe("runtimes = ['node', 'bun', 'bun@1.2']",
               R"((runtimes = [(node = void), (bun = ""), (bun = "1.2")]))");
  check_recipe(
      "repositories = ['a', { name = 'b', access = 'write', revision = 'v1', path = '/b', user = 'u' }]",
      R"((repositories = [(grant = (source = (hosted = "a"), access = read)),
                   (grant = (source = (hosted = "b"), access = write),
                    revision = "v1", path = "/b", user = "u")]))");
  check_recipe("setup = ['a', { script = 'b', user = 'u', directory = '/d' }]",
               R"((setup = [(script = "a"), (script = "b", user = "u", directory = "/d")]))");
  check_recipe("setup = 'alone'", R"((setup = [(script = "alone")]))");
  check_recipe(
      "[[services]]\nname = 'n'\ncommand = 'c'\nuser = 'u'\ndirectory = '/d'\nneeds_secrets = true",
      R"((services = [(name = "n", command = "c", user = "u", directory = "/d", needsSecrets = true)]))");
  check_recipe(
      "dev_server = 'serve'",
      R"((devServer = (command = "serve", port = 3000, needsSecrets = false, healthTimeoutMillis = 0)))");
  check_recipe(
      "[dev_server]\ncommand = 'c'\ninstall = 'i'\nport = 80\nhealth_path = '/h'\nhealth_timeout = '5s'\n"
      "user = 'u'\ndirectory = '/d'\nneeds_secrets = true",
      R"((devServer = (command = "c", install = "i", port = 80, healthPath = "/h",
                       user = "u", directory = "/d", needsSecrets = true, healthTimeoutMillis = 5000)))");
}

TEST_CASE_METHOD(Specs, "A spec's files hold its text, or the very bytes of a file beside it") {
  const std::string bytes("\0\r\n\xff", 4);
  std::ofstream(directory / "tool") << bytes;
  fs::permissions(directory / "tool", fs::perms::owner_all);
  const auto spec = read(R"(files = [
    { path = "/a", content = "text", user = "u" },
    { path = "/b", content = "", mode = 0o600 },
    { path = "/c", source = "tool" },
    { path = "/d", source = "tool", mode = "0644" }])");
  Words files;
  for (const auto file : spec->getRecipe().getFiles()) {
    files.push_back(concat(view(file.getPath()), " ", std::oct, file.getMode(), " ", view(file.getUser()),
                           ":", view(bytes_of(file.getContent()))));
  }
  CHECK(files == Words{"/a 644 u:text", "/b 600 :", "/c 755 :" + bytes, "/d 644 :" + bytes});
}

TEST_CASE_METHOD(Specs, "A mistake in a spec is named, with its file and line") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\npakages = []", "line 2: unknown key 'pakages'"},
      {"[devserver]", "line 1: unknown section [devserver]; expected one of build_egress, cpus, dev_server"},
      {"setup = [\n'a',\n{ scrip = 'b' }]", "line 3: unknown key 'scrip' in [setup]"},
      {"[dev_server]\ncommand = 'c'\nsetup = 'a'", "line 3: unknown key 'setup' in [dev_server]"},
      {"packages = [\n'a',\n3]", "line 3: bad value for packages: it must be text in quotes"},
      {"cpus = '2'", "line 1: bad value for cpus: it must be a whole number from 1 to 32"},
      {"memory = 512", "line 1: bad value for memory: a VM's memory must be from 128 MiB"},
      {"environment = ['A=b']", "bad value for environment: it must be a table"},
      {"[environment]\n\nPORT = 80", "line 3: bad value for environment.PORT"},
      {R"(setup = "a\u0000b")", "NUL"},
      {"[policy]\npersistence = 'stiky'", "line 2: bad value for policy.persistence: 'stiky' is not one of"},
      {"[dev_server]\ncommand = 'c'\nport = 70000", "line 3: bad value for dev_server.port"},
      {"\n[[services]]\nname = 'n'", "line 2: bad value for services: it needs the key 'command'"},
      {"runtimes = ['deno']", R"(not "deno")"},
      {"files = [{ path = '/a' }]", "either 'content' or 'source'"},
      {"files = [{ path = '/a', source = 'missing' }]", "bad value for files.source: there is no file"},
      {"files = [{ path = '/a', source = '.' }]", "is not a regular file"},
      {"files = [{ path = '/a', content = '', mode = 644 }]", "an octal mode"},
      {"files = [{ path = '/a', content = '', mode = '689' }]", "an octal mode"},
      {"repositories = ['app:wirte']", "'wirte' is not one of read, write"},
      {"repositories = [{ name = 'a', url = 'https://example.com/a' }]", "not both"},
      {"grants = [{ name = 'a', password = 'p' }]", "grants.password: it goes only with a 'url'"},
      {"grants = [{ url = 'https://example.com/a', password_env = 'RAMET_TEST_UNSET' }]",
       "'RAMET_TEST_UNSET' is not set"},
      {"secrets = { KEY = 'value' }", "only names"},
      {"snapshot = 's'\nimage = 'i'", "line 2: a VM starts from an image or from a snapshot"},
      {"cpus = 1\ncpus = 2", "line 2"}};
  for (const auto& [text, expected] : cases) {
    CHECK(complaint(text) == containing(expected));
  }
}

TEST_CASE_METHOD(Specs, "A spec reads the same with a byte order mark, CRLF and blank lines") {
  const std::string clean =
      "cpus = 2\nsetup = '''\na\nb\n'''\n[[files]]\npath = '/a'\ncontent = \"\"\"\nc\nd\"\"\"\n";
  const std::string spaced = boost::replace_all_copy("\n" + clean + "\n", "[[", " \t\n\n[[");
  CHECK(text_of(*read("\xef\xbb\xbf" + boost::replace_all_copy(spaced, "\n", "\r\n"))) ==
        text_of(*read(clean)));
  CHECK(view(read(clean)->getRecipe().getSetup()[0].getScript()) == "a\nb\n");
}

TEST_CASE_METHOD(Specs, "Options override a spec, and leave the rest of it") {
  CreateOptions options;
  options.snapshot = "base";
  options.cpus = 4;
  options.secrets = {"GIVEN=a=b", "EMPTY="};
  Traits traits;
  traits.policy.emplace_back([](api::PolicyChange::Builder change) { change.getPriority().setValue(1); });
  traits.labels = {"b=new"};
  traits.grants = {parse_grant("app"), parse_grant("docs:write"), parse_grant("https://example.com/a.git")};
  traits.password = "word";
  const auto spec = compose(R"(
    image = "other"
    cpus = 2
    memory = "1G"
    labels = { a = "old", b = "old" }
    secrets = ["GIVEN", "RAMET_TEST_VALUE"]
    grants = ["docs", "https://example.org/b.git"]
    repositories = [{ name = "app", access = "write", revision = "v1" }]
    policy = { priority = 7, persistence = "sticky" })",
                            options, traits);
  CHECK(view(spec->getImage()).empty());
  CHECK(view(spec->getSnapshot()) == "base");
  CHECK(spec->getCpus().getCount() == 4);
  CHECK(spec->getMemory().getBytes() == kGiB);
  CHECK(spec->getPolicy().getPriority().getValue() == 1);
  CHECK(spec->getPolicy().getPersistence().getValue() == api::Persistence::STICKY);
  CHECK(text_of(spec->getLabels()) == R"([(key = "b", value = "new"), (key = "a", value = "old")])");
  CHECK(text_of(spec->getSecrets()) == unwrapped(R"(
      [(name = "EMPTY", value = ""), (name = "GIVEN", value = "a=b"),
       (name = "RAMET_TEST_VALUE", value = "from outside")])"));
  CHECK(text_of(spec->getGrants()) == unwrapped(R"(
      [(source = (outside = (url = "https://example.com/a.git", password = "word")), access = read),
       (source = (hosted = "docs"), access = write),
       (source = (outside = (url = "https://example.org/b.git")), access = read)])"));
  CHECK(text_of(spec->getRecipe().getRepositories()) ==
        R"([(grant = (source = (hosted = "app"), access = read), revision = "v1")])");
  CHECK(failure_of([&] { std::ignore = compose("secrets = 'RAMET_TEST_UNSET'", {}); }).message ==
        containing("'RAMET_TEST_UNSET' is not set"));
}

TEST_CASE_METHOD(Specs, "A spec that no message could hold is refused before it is sent") {
  std::ofstream(directory / "half") << std::string(kMaxSpecBytes / 2, 'x');
  const std::string file = "[[files]]\npath = '/a'\nsource = 'half'\n";
  CHECK(compose(file, {})->getRecipe().getFiles()[0].getContent().size() == kMaxSpecBytes / 2);
  CHECK(failure_of([&] { std::ignore = compose(file + file, {}); }).message == containing("a spec may have"));
}

TEST_CASE("A grant's access is told from a URL's port and password") {
  const auto read = [](const std::string& text) {
    const auto grant = parse_grant(text);
    return concat(grant->getSource().isHosted() ? "hosted " : "outside ", spelling_of(grant->getSource()),
                  " ", enum_name(grant->getAccess()));
  };
  CHECK(read("write") == "hosted write read");
  CHECK(read("app:write") == "hosted app write");
  CHECK(read("http://example.com:8080") == "outside http://example.com:8080 read");
  CHECK(read("https://me:write@example.com:8443/a") == "outside https://me:write@example.com:8443/a read");
  CHECK(read("https://example.com:8443/a.git:write") == "outside https://example.com:8443/a.git write");
  for (const std::string bad :
       {"", ":write", "a:b:write", "git@example.com:team/a.git", "ssh://me:word@example.com/a"}) {
    CAPTURE(bad);
    const Failure failure = failure_of([&] { parse_grant(bad); });
    CHECK(failure.code == ErrorCode::INVALID_ARGUMENT);
    CHECK(failure.message.find("word") == std::string::npos);
  }
}

TEST_CASE("The example specs can be read") {
  const SpecFile web = read_spec_file(RAMET_SOURCE_DIR "/examples/specs/web.toml");
  CHECK(std::string(view(bytes_of(web.spec->getRecipe().getFiles()[0].getContent()))) ==
        containing("Bun.serve"));
  ::setenv("MODEL_API_KEY", "hush", 1);
  const SpecFile agent = read_spec_file(RAMET_SOURCE_DIR "/examples/specs/agent.toml");
  CHECK(agent.secret_names == Words{"DATABASE_URL"});
  CHECK(view(agent.spec->getServiceGrants()[0].getKey()) == "hush");
  CHECK(view(agent.spec->getRecipe().getUser()) == "agent");
  CHECK(agent.spec->getPolicy().getLifetime().getMillis() == 8 * 3'600'000);
  CHECK(agent.spec->getRecipe().getDevServer().getPort() == 5173);
}

}  // namespace
}  // namespace ramet::testing
