// Each file here adds some commands to the parser, with their options beside their handlers. A handler throws
// what it can't do.
#pragma once

#include "ramet/cli/parser.h"
#include "ramet/schema/id.h"

namespace ramet::cli {

void add_daemon(Parser& parser);
void add_doctor(Parser& parser);
void add_selftest(Parser& parser);
void add_node(Parser& parser);
void add_creation(Parser& parser);
void add_exec(Parser& parser);
void add_copy(Parser& parser);
void add_ports(Parser& parser);
void add_lifecycle(Parser& parser);
void add_things(Parser& parser);
void add_lists(Parser& parser);
void add_stats(Parser& parser);
void add_images(Parser& parser);
void add_events(Parser& parser);
void add_services(Parser& parser);
void add_archives(Parser& parser);
void add_fsck(Parser& parser);
void add_sync(Parser& parser);
void add_repositories(Parser& parser);
void add_tenants(Parser& parser);
void add_nodes(Parser& parser);
void add_e2b(Parser& parser);
void add_manual(Parser& parser);

// The rest is what several of them share.

constexpr const char* kExecUsage = "write `ramet exec [OPTIONS] VM -- PROGRAM ...`, with the two dashes";
constexpr const char* kConfigHelp = "The configuration (default: RAMET_HOME/ramet.toml)";
constexpr const char* kLifetimeHelp = "The token's lifetime, up to 365d (default: 30d; 0: for ever)";

inline bool names_vm(const std::string& id) {
  return id.starts_with(concat(VmKind::kPrefix, "-"));
}

// An id says what it is. A name is looked up, and one that nothing has is taken for what it looks like.
enum class Thing { kVm, kSnapshot, kRepository };
Thing thing_named(Client& client, const std::string& word, bool may_be_repository = true);

// Sends all that can be read from `source`, and doesn't end the sink. `name` is for a message.
void send_file(Client& client, const File& source, const std::string& name, api::ByteSink::Client sink);

// Goes on past those that fail, and returns the exit code.
int remove_each(const std::vector<std::string>& ids, Format format,
                const std::function<void(const std::string&)>& remove_one);

// Until it is dropped, it says how much of the VM is yet to come from the bucket, if that takes a while.
kj::Promise<void> show_fetching(Client& client, const std::string& vm);

// "up to date", or how far behind the bucket is.
std::string describe_lag(api::BucketStatus::Reader bucket);

// Gives the reason for a long wait, unless it is dropped first.
inline kj::Promise<void> reassure(Client& client, const char* reason) {
  constexpr auto kPatience = 5 * kj::SECONDS;
  return client.io()
      .provider->getTimer()
      .afterDelay(kPatience)
      .then([reason] { say(reason); })
      .eagerlyEvaluate(nullptr);
}

template <typename Request>
auto call_patiently(Client& client, Request& request, const char* reason) {
  const auto reassurance = reassure(client, reason);
  return client.call(request);
}

}  // namespace ramet::cli
