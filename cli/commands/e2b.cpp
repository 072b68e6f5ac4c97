// `ramet e2b env`.
#include <iostream>

#include "ramet/api/e2b/keys.h"
#include "ramet/api/gateway/preview_address.h"
#include "ramet/cli/commands/commands.h"
#include "ramet/cli/listing.h"

namespace ramet::cli {
namespace {

// No value has a character that a shell would read.
void print_environment(Client& client, std::optional<std::chrono::milliseconds> lifetime, Format format) {
  const std::string url = client.call(client.tenant().infoRequest()).getGatewayUrl();
  if (url.empty()) {
    fail(ErrorCode::WRONG_STATE,
         "this node has no gateway, on which E2B's API is served; set gateway.listen");
  }
  const PreviewSite site = PreviewSite::parse(url);
  auto request = client.tenant().createTokenRequest();
  request.setDescription("ramet e2b env");
  if (lifetime) {
    request.setLifetimeMillis(lifetime->count());
  }
  const auto token = client.call(request);

  Json variables = {{"E2B_API_KEY", e2b::key_for(view(token.getSecret()))}, {"E2B_DOMAIN", site.authority()}};
  // From a domain, the SDKs make only HTTPS URLs.
  for (const char* name : {"E2B_API_URL", "E2B_SANDBOX_URL"}) {
    variables[name] = site.is_secure() ? "" : site.url();
  }
  if (format == Format::kJson) {
    print(variables);
    return;
  }
  for (const auto& [name, value] : variables.items()) {
    std::cout << "export " << name << "=" << value.get<std::string>() << "\n";
  }
  say(concat("this is the only copy of ", describe_new(token.getInfo())));
}

}  // namespace

void add_e2b(Parser& parser) {
  auto& lifetime = parser.hold<std::optional<std::chrono::milliseconds>>();
  parser.add("e2b", "Use the node with E2B's SDKs")
      .add("env", "Make a token, and print the variables that point E2B's SDKs at this node")
      .option("--expires-in", "DURATION", lifetime, parse_duration, kLifetimeHelp)
      .calls([&](Client& client, Format format) { print_environment(client, lifetime, format); });
}

}  // namespace ramet::cli
