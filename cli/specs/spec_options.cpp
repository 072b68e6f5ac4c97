#include "ramet/cli/specs/spec_options.h"

#include <algorithm>
#include <map>

#include "ramet/api/client/client.h"
#include "ramet/cli/option_values.h"
#include "ramet/cli/specs/grants.h"
#include "ramet/cli/specs/spec_file.h"

namespace ramet::cli {
namespace {

Message<api::Label> parse_label(const std::string& assignment) {
  return Message<api::Label>::build([&](api::Label::Builder label) {
    const auto [key, value] = split_assignment("--label takes KEY=VALUE", assignment);
    label.setKey(key);
    label.setValue(value);
  });
}

std::vector<Message<api::Label>> parse_labels(const std::vector<std::string>& assignments) {
  std::vector<Message<api::Label>> labels(assignments.size());
  std::ranges::transform(assignments, labels.begin(), parse_label);
  return labels;
}

void override_machine(api::VmSpec::Builder spec, const CreateOptions& options) {
  // Each of the two replaces the other as well.
  if (!options.image.empty() || !options.snapshot.empty()) {
    spec.setImage(options.image);
    spec.setSnapshot(options.snapshot);
  }
  if (!options.name.empty()) {
    spec.setName(options.name);
  }
  if (!options.user.empty()) {
    spec.getRecipe().setUser(options.user);
  }
  if (options.runs_entrypoint) {
    spec.getRecipe().setEntrypoint(true);
  }
  if (options.cpus) {
    spec.getCpus().setCount(*options.cpus);
  }
  if (options.memory_bytes) {
    spec.getMemory().setBytes(*options.memory_bytes);
  }
  if (options.disk_bytes) {
    spec.getDisk().setBytes(*options.disk_bytes);
  }
}

void override_labels(api::VmSpec::Builder spec, const std::vector<Message<api::Label>>& options) {
  std::vector<Message<api::Label>> labels = options;
  for (const auto label : spec.asReader().getLabels()) {
    if (std::ranges::none_of(options,
                             [&](const auto& option) { return option->getKey() == label.getKey(); })) {
      labels.emplace_back(label);
    }
  }
  fill_structs(spec.initLabels(labels.size()), labels);
}

// Returns whether the two are for the same repository. Credentials stay, unless the option has a password.
bool override_grant(api::Grant::Builder grant, api::Grant::Reader option) {
  const auto source = option.getSource();
  if (spelling_of(source) != spelling_of(grant.asReader().getSource())) {
    return false;
  }
  grant.setAccess(option.getAccess());
  if (source.isOutside() && source.getOutside().hasPassword()) {
    grant.getSource().getOutside().setPassword(source.getOutside().getPassword());
  }
  return true;
}

// Those of checkouts too: of two grants for one repository, the node would keep the wider.
void override_grants(api::VmSpec::Builder spec, const std::vector<Message<api::Grant>>& options) {
  std::vector<Message<api::Grant>> grants;
  for (const auto& option : options) {
    bool is_known = false;
    for (auto grant : spec.getGrants()) {
      is_known |= override_grant(grant, *option);
    }
    for (auto checkout : spec.getRecipe().getRepositories()) {
      is_known |= override_grant(checkout.getGrant(), *option);
    }
    if (!is_known) {
      grants.push_back(option);
    }
  }
  for (const auto grant : spec.asReader().getGrants()) {
    grants.emplace_back(grant);
  }
  fill_structs(spec.initGrants(grants.size()), grants);
}

// Of two with one name, the node keeps the later.
void add_service_grants(api::VmSpec::Builder spec, const std::vector<Message<api::ServiceGrant>>& options) {
  const auto own = items_of(spec.asReader().getServiceGrants());
  std::vector<Message<api::ServiceGrant>> grants(own.begin(), own.end());
  grants.insert(grants.end(), options.begin(), options.end());
  fill_structs(spec.initServiceGrants(grants.size()), grants);
}

// The last word on a name counts, so a name that is given a value needs none in the environment.
void fill_secrets(api::VmSpec::Builder spec, const std::vector<std::string>& words) {
  std::map<std::string, std::optional<std::string>> values;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    values[word.substr(0, equals)] =
        equals == std::string::npos ? std::nullopt : std::optional(word.substr(equals + 1));
  }
  auto secrets = spec.initSecrets(values.size());
  unsigned index = 0;
  for (const auto& [name, value] : values) {
    secrets[index].setName(name);
    secrets[index++].setValue(value ? *value : required_environment(name));
  }
}

}  // namespace

void fill_policy(api::PolicyChange::Builder change, const Traits& traits) {
  for (const auto& apply : traits.policy) {
    apply(change);
  }
}

void fill_labels(capnp::List<api::Label>::Builder list, const std::vector<std::string>& assignments) {
  fill_structs(list, parse_labels(assignments));
}

std::vector<Message<api::Grant>> grants_of(const Traits& traits) {
  std::vector<Message<api::Grant>> grants = traits.grants;
  if (traits.password.empty()) {
    return grants;
  }
  const auto is_outside = [](const Message<api::Grant>& grant) { return grant->getSource().isOutside(); };
  if (std::ranges::none_of(grants, is_outside)) {
    fail(ErrorCode::INVALID_ARGUMENT, "--password-env needs a --grant with a URL");
  }
  for (Message<api::Grant>& grant : grants) {
    if (is_outside(grant)) {
      grant =
          grant.with([&](auto changed) { changed.getSource().getOutside().setPassword(traits.password); });
    }
  }
  return grants;
}

std::vector<Message<api::ServiceGrant>> service_grants_of(const Traits& traits) {
  if (!traits.service) {
    return {};
  }
  if (traits.service_key.empty()) {
    fail(ErrorCode::INVALID_ARGUMENT, "--grant-service needs --key-env");
  }
  return {Message<api::ServiceGrant>::build([&](auto grant) {
    grant.setName(traits.service->first);
    grant.setUrl(traits.service->second);
    grant.setKey(traits.service_key);
    grant.setHeader(traits.service_header);
  })};
}

Message<api::VmSpec> compose_spec(const CreateOptions& options, const Traits& traits) {
  const SpecFile file = options.spec_file.empty() ? SpecFile() : read_spec_file(options.spec_file);
  std::vector<std::string> secrets = file.secret_names;
  secrets.insert(secrets.end(), options.secrets.begin(), options.secrets.end());

  auto composed = file.spec.with([&](api::VmSpec::Builder spec) {
    override_machine(spec, options);
    fill_policy(spec.getPolicy(), traits);
    override_labels(spec, parse_labels(traits.labels));
    override_grants(spec, grants_of(traits));
    add_service_grants(spec, service_grants_of(traits));
    fill_secrets(spec, secrets);
    spec.setShowsBoot(options.shows_boot);
  });
  // The node would answer a larger message only by hanging up.
  if (composed.bytes().size() > kMaxSpecBytes) {
    fail(ErrorCode::INVALID_ARGUMENT, "a spec may have ", format_bytes(kMaxSpecBytes),
         " with its files, not ", format_bytes(composed.bytes().size()),
         "; put the large ones in a repository");
  }
  return composed;
}

}  // namespace ramet::cli
