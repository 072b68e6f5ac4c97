// Calls E2B's API with curl.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

// A message of the Connect protocol, with its flag and its length in front.
inline std::string enveloped(const nlohmann::json& message) {
  const std::string text = message.dump();
  std::string bytes(1, '\0');
  for (const unsigned shift : {24, 16, 8, 0}) {
    bytes += static_cast<char>(text.size() >> shift);
  }
  return bytes + text;
}

struct E2bClient {
  struct Answer {
    [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(body); }

    int status = 0;
    std::string head;
    std::string body;
  };

  // With a new key of this tenant's.
  explicit E2bClient(const TestNode& own, const std::string& tenant = "default") : node(own) {
    const auto variables = nlohmann::json::parse(node.ramet({"e2b", "env", "--json", "--tenant", tenant}));
    url = variables.at("E2B_API_URL");
    key = variables.at("E2B_API_KEY");
  }

  [[nodiscard]] Words command(const std::string& path, const Words& options) const {
    Words argv = {"curl", "--silent", "--noproxy", "*", path.starts_with('/') ? url + path : path};
    argv.insert(argv.end(), options.begin(), options.end());
    return node.within(argv);
  }

  [[nodiscard]] Answer curl(const std::string& path, Words options, const std::string& input = "") const {
    options.insert(options.end(),
                   {"--dump-header", "/dev/stderr", "--write-out", "%{http_code}", "-H", "Expect:"});
    const Result result = Background(command(path, options), input).wait();
    const size_t end = result.out.size() - 3;
    return {std::stoi(result.out.substr(end)), result.err, result.out.substr(0, end)};
  }

  Answer rest(const std::string& method, const std::string& path, const std::string& body = "") const {
    return curl(path, {"-X", method, "-H", "X-API-Key: " + key, "--data-binary", "@-"}, body);
  }

  // The options with which a request reaches the sandbox of this answer to a create.
  static Words to(const nlohmann::json& sandbox, Words options = {}) {
    options.insert(options.end(),
                   {"-H", concat("E2b-Sandbox-Id: ", sandbox.at("sandboxID").get<std::string>()), "-H",
                    concat("X-Access-Token: ", sandbox.at("envdAccessToken").get<std::string>())});
    return options;
  }

  const TestNode& node;
  std::string url;
  std::string key;
};

}  // namespace ramet::testing
