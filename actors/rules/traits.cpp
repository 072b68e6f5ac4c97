#include "ramet/actors/rules/traits.h"

#include <capnp/dynamic.h>
#include <kj/encoding.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <set>

#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/network/egress.h"
#include "ramet/schema/size.h"

namespace ramet {
namespace {

bool is_letter_or_digit(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

constexpr std::string_view kUsualSigns = "._-/";

bool is_valid_name(std::string_view name, std::string_view signs, size_t most_bytes) {
  const auto is_allowed = [&](char letter) {
    return is_letter_or_digit(letter) || signs.find(letter) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= most_bytes && is_letter_or_digit(name.front()) &&
         std::ranges::all_of(name, is_allowed);
}

bool is_valid_line(capnp::Text::Reader text) {
  return text.size() <= api::MAX_LABEL_VALUE_BYTES && printable(view(text)) == view(text) &&
         !kj::encodeUtf16(text.asArray()).hadErrors;
}

void require_valid_name(const char* what, std::string_view name, std::string_view signs = kUsualSigns,
                        size_t most_bytes = api::MAX_NAME_BYTES) {
  if (!is_valid_name(name, signs, most_bytes)) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(name), "' can't be ", what, ": use up to ", most_bytes,
         " letters, digits and any of ", signs, ", and begin with a letter or a digit");
  }
}

bool begins_as_an_id(std::string_view name) {
  return std::ranges::any_of(std::array{VmKind::kPrefix, SnapshotKind::kPrefix, RepositoryKind::kPrefix},
                             [&](std::string_view prefix) { return name.starts_with(concat(prefix, "-")); });
}

void require_valid_duration(const char* what, uint64_t millis) {
  if (millis != 0 && (millis < api::MIN_IDLE_MILLIS || millis > api::MAX_WAIT_MILLIS)) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must be from 1 second to 365 days, or 0 for none, not ", millis,
         " ms");
  }
}

}  // namespace

void Labels::set(LabelList::Reader list) {
  std::map<std::string_view, std::string_view> given;
  for (const auto label : list) {
    const std::string_view key = view(label.getKey());
    const std::string_view value = view(label.getValue());
    require_valid_name("a label's key", key);
    require_valid_line(concat("the value of the label '", key, "'"), label.getValue());
    if (given.emplace(key, value).first->second != value) {
      fail(ErrorCode::INVALID_ARGUMENT, "the label '", key,
           "' is given twice, and it can have only one value");
    }
    values_[std::string(key)] = value;
    if (std::max<size_t>(values_.size(), list.size()) > api::MAX_LABELS) {
      fail(ErrorCode::INVALID_ARGUMENT, "there may be at most ", api::MAX_LABELS, " labels");
    }
  }
}

void Labels::remove(capnp::List<capnp::Text>::Reader keys) {
  for (const auto key : keys) {
    require_valid_name("a label's key", view(key));
    values_.erase(key);
  }
}

bool Labels::are_among(LabelList::Reader list) const {
  return std::ssize(values_) == std::ranges::count_if(items_of(list), [this](api::Label::Reader label) {
           const auto found = values_.find(label.getKey());
           return found != values_.end() && found->second == view(label.getValue());
         });
}

void Labels::fill(LabelList::Builder list) const {
  unsigned index = 0;
  for (const auto& [key, value] : values_) {
    list[index].setKey(key);
    list[index++].setValue(value);
  }
}

bool can_be_label(const std::string& key, const std::string& value) {
  return is_valid_name(key, kUsualSigns, api::MAX_NAME_BYTES) && is_valid_line(value);
}

void require_valid_vm_name(capnp::Text::Reader name) {
  require_valid_name("a VM's name", view(name), "._-");
  if (begins_as_an_id(view(name))) {
    fail(ErrorCode::INVALID_ARGUMENT,
         R"(a VM's name must not begin as ids do, with "vm-", "snap-" or "repo-")");
  }
}

void require_valid_grant_name(capnp::Text::Reader name) {
  require_valid_name("a service's name", view(name), "._-");
}

void require_valid_image_name(const char* what, capnp::Text::Reader name) {
  require_valid_name(what, view(name), "._-/:@", api::MAX_IMAGE_NAME_BYTES);
}

std::vector<std::string> names_of_forks(msg::Fork::Reader request) {
  const auto given = items_of(request.getNames());
  if (!given.empty() && given.size() != request.getCount()) {
    fail(ErrorCode::INVALID_ARGUMENT, "give a name for each of the ", request.getCount(),
         " forks or for none, and not ", given.size());
  }
  std::ranges::for_each(given, require_valid_vm_name);
  std::set<std::string_view> seen;
  for (const auto name : given) {
    if (!seen.insert(view(name)).second) {
      fail(ErrorCode::INVALID_ARGUMENT, "two forks can't both have the name '", view(name), "'");
    }
  }
  return {given.begin(), given.end()};
}

void begin_lifetime(records::Vm::Builder vm) {
  const std::chrono::milliseconds lifetime(vm.getPolicy().getLifetimeMillis());
  vm.setExpiresUnixNanos(
      lifetime.count() == 0 ? 0 : unix_nanos_now() + std::chrono::nanoseconds(lifetime).count());
}

void require_valid_snapshot_name(capnp::Text::Reader name) {
  if (name.size() > 0) {
    require_valid_name("a snapshot's name", view(name));
  }
  if (view(name).starts_with(concat(SnapshotKind::kPrefix, "-")) ||
      view(name).starts_with(concat(VmKind::kPrefix, "-"))) {
    fail(ErrorCode::INVALID_ARGUMENT,
         "a snapshot's name must not begin as ids do, with \"snap-\" or \"vm-\"");
  }
}

Message<api::SnapshotInfo> name_and_labels(capnp::Text::Reader name, LabelList::Reader labels) {
  require_valid_snapshot_name(name);
  return Message<api::SnapshotInfo>::build([&](auto root) {
    root.setName(name);
    Labels(labels).write_to(root);
  });
}

void require_valid_repository_name(capnp::Text::Reader name) {
  const std::string_view text = view(name);
  if (text.find('/') != std::string_view::npos || text.ends_with(".git") ||
      text.starts_with(concat(RepositoryKind::kPrefix, "-"))) {
    fail(
        ErrorCode::INVALID_ARGUMENT, "'", printable(text),
        R"(' can't be a repository's name, which has no "/", doesn't begin with "repo-" and doesn't end in ".git")");
  }
  if (!text.empty()) {
    require_valid_name("a repository's name", text);
  }
}

void require_valid_tenant_name(capnp::Text::Reader name) {
  const std::string_view text = view(name);
  if (text.empty() || text.size() > api::MAX_NAME_BYTES || text.starts_with('-') ||
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos) {
    fail(ErrorCode::INVALID_ARGUMENT, "'", printable(text), "' can't be a tenant's name: use up to ",
         api::MAX_NAME_BYTES, " small letters, digits and dashes, and begin with no dash");
  }
}

void require_valid_line(const std::string& what, capnp::Text::Reader text) {
  if (!is_valid_line(text)) {
    fail(ErrorCode::INVALID_ARGUMENT, what, " must be up to ", api::MAX_LABEL_VALUE_BYTES,
         " bytes of UTF-8, without control characters");
  }
}

void require_valid_key(capnp::Text::Reader idempotency_key) {
  if (idempotency_key.size() > api::MAX_KEY_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "an idempotency key may have ", api::MAX_KEY_BYTES, " bytes, not ",
         idempotency_key.size());
  }
}

void require_valid_port(uint16_t port) {
  if (port == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "a port must be from 1 to 65535");
  }
  if (port == agent::CALLER_PORT) {
    fail(ErrorCode::PERMISSION_DENIED, "port ", port,
         " is where a guest uses its grants, and can't be reached from outside it");
  }
}

void require_valid_policy(api::VmPolicy::Reader policy) {
  require_valid_duration("an idle timeout", policy.getIdleTimeoutMillis());
  require_valid_duration("a lifetime", policy.getLifetimeMillis());
  if (policy.getAfterLifetime() > api::LifetimeEnd::STOP) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node knows no end of a lifetime with the number ",
         static_cast<unsigned>(policy.getAfterLifetime()));
  }
  if (policy.getPersistence() > api::Persistence::EPHEMERAL) {
    fail(ErrorCode::INVALID_ARGUMENT, "this node knows no persistence number ",
         static_cast<unsigned>(policy.getPersistence()));
  }
  if (policy.getPriority() > api::MAX_PRIORITY) {
    fail(ErrorCode::INVALID_ARGUMENT, "a priority must be from 0 to ", unsigned{api::MAX_PRIORITY}, ", not ",
         unsigned{policy.getPriority()});
  }
  if (policy.getNotes().size() > api::MAX_NOTES_BYTES ||
      kj::encodeUtf16(policy.getNotes().asArray()).hadErrors) {
    fail(ErrorCode::INVALID_ARGUMENT, "a VM's notes must be up to ", format_bytes(api::MAX_NOTES_BYTES),
         " of UTF-8");
  }
  std::ignore = EgressRules(policy.getEgress());
  if (const auto ports = policy.getPublicPorts();
      ports.size() > api::MAX_PUBLIC_PORTS || std::ranges::count(items_of(ports), 0) > 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "a VM may have up to ", api::MAX_PUBLIC_PORTS,
         " public ports, from 1 to 65535");
  }
}

// Each trait is a union in the change, and a field at the same position in the policy.
void apply_policy_change(api::VmPolicy::Builder policy, api::PolicyChange::Reader change) {
  for (const auto trait : capnp::Schema::from<api::PolicyChange>().getFields()) {
    const auto choice = capnp::toDynamic(change).get(trait).as<capnp::DynamicStruct>();
    KJ_IF_MAYBE (chosen, choice.which()) {
      if (!chosen->getType().isVoid()) {
        capnp::toDynamic(policy).set(capnp::Schema::from<api::VmPolicy>().getFields()[trait.getIndex()],
                                     choice.get(*chosen));
      }
    }
  }
  require_valid_policy(policy);
  if (change.getPublicPorts().isValue()) {
    std::ranges::for_each(items_of(change.getPublicPorts().getValue()), require_valid_port);
  }
}

}  // namespace ramet
