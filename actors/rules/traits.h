// What users say about their VMs and snapshots: names, labels and policies. Whatever breaks the rules in
// api.capnp gives `invalidArgument`.
#pragma once

#include <map>

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/message.h"
#include "ramet/schema/messages.capnp.h"

namespace ramet {

using LabelList = capnp::List<api::Label>;

class Labels {
 public:
  explicit Labels(LabelList::Reader list) { set(list); }

  void set(LabelList::Reader list);
  void remove(capnp::List<capnp::Text>::Reader keys);

  // Whether `list` has all of these.
  [[nodiscard]] bool are_among(LabelList::Reader list) const;

  // Sets the `labels` field of a struct.
  template <typename Builder>
  void write_to(Builder holder) const {
    fill(holder.initLabels(values_.size()));
  }

 private:
  void fill(LabelList::Builder list) const;

  std::map<std::string, std::string> values_;
};

bool can_be_label(const std::string& key, const std::string& value);

void require_valid_vm_name(capnp::Text::Reader name);
void require_valid_grant_name(capnp::Text::Reader name);

// Also for a reference, which may become a name.
void require_valid_image_name(const char* what, capnp::Text::Reader name);

// None, or one for each fork.
std::vector<std::string> names_of_forks(msg::Fork::Reader request);

// Sets the end of the VM's lifetime, counted from now.
void begin_lifetime(records::Vm::Builder vm);

// An empty name is no name, and valid.
void require_valid_snapshot_name(capnp::Text::Reader name);

// The beginning of a new snapshot's description.
Message<api::SnapshotInfo> name_and_labels(capnp::Text::Reader name, LabelList::Reader labels);

// An empty name is valid here too.
void require_valid_repository_name(capnp::Text::Reader name);
void require_valid_tenant_name(capnp::Text::Reader name);

// One short line of UTF-8.
void require_valid_line(const std::string& what, capnp::Text::Reader text);

void require_valid_key(capnp::Text::Reader idempotency_key);

// One that may be reached from outside the guest.
void require_valid_port(uint16_t port);

void require_valid_policy(api::VmPolicy::Reader policy);
void apply_policy_change(api::VmPolicy::Builder policy, api::PolicyChange::Reader change);

}  // namespace ramet
