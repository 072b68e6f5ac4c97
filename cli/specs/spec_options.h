// What the command line's options say about a VM, and how that enters a request.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::cli {

// What `create` and `set` take alike.
struct Traits {
  std::vector<std::function<void(api::PolicyChange::Builder)>> policy;  // One change for each option.
  std::vector<std::string> labels;                                      // KEY=VALUE
  std::vector<Message<api::Grant>> grants;
  std::string password;  // For those of the grants that are URLs.

  // One at a time, so that no key goes to a service that it isn't meant for.
  std::optional<std::pair<std::string, std::string>> service;  // Its name and its URL.
  std::string service_key;
  std::string service_header;
};

struct SizeOptions {
  std::optional<uint32_t> cpus;
  std::optional<uint64_t> memory_bytes;
  std::optional<uint64_t> disk_bytes;
};

struct CreateOptions : SizeOptions {
  std::string spec_file;
  std::string image;
  std::string snapshot;
  std::string name;
  std::string user;
  bool runs_entrypoint = false;
  std::vector<std::string> secrets;  // NAME=VALUE, or the NAME of an environment variable.
  bool shows_boot = false;
};

void fill_policy(api::PolicyChange::Builder change, const Traits& traits);
void fill_labels(capnp::List<api::Label>::Builder list, const std::vector<std::string>& assignments);

// With their password.
std::vector<Message<api::Grant>> grants_of(const Traits& traits);

// None or one, with its key.
std::vector<Message<api::ServiceGrant>> service_grants_of(const Traits& traits);

// The spec file, if there is one, with the options on top. Labels, secrets and grants replace their
// namesakes.
Message<api::VmSpec> compose_spec(const CreateOptions& options, const Traits& traits);

}  // namespace ramet::cli
