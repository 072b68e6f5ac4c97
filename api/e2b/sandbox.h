// A sandbox is a VM that has the label ramet/api=e2b, and E2B's own settings in its notes.
#pragma once

#include "ramet/api/e2b/json.h"
#include "ramet/schema/message.h"

namespace ramet::e2b {

// The SDKs switch features on by this version of E2B's program in the guest, for which the gateway stands in.
constexpr const char* kEnvdVersion = "0.6.4";
constexpr uint16_t kEnvdPort = 49983;
constexpr uint16_t kInterpreterPort = 49999;

constexpr uint32_t kDefaultTimeoutSeconds = 300;

// Who runs a command that names nobody, and where. Empty stands for the VM's own default.
struct Defaults {
  std::string user;
  std::string directory;
};

// Its JSON is a stored format, so fields keep their names.
struct Settings {
  static constexpr size_t kMaxTokens = 8;

  std::string template_id;
  Defaults defaults;
  TextMap metadata;

  uint32_t timeout_seconds = kDefaultTimeoutSeconds;
  bool pauses_at_timeout = false;
  bool keeps_memory_at_timeout = true;
  bool resumes_on_traffic = false;
  bool was_paused = false;  // By a call, and not by its timeout.

  bool allows_internet = true;
  std::vector<std::string> allowed;
  std::vector<std::string> denied;
  bool is_public = true;
  std::string host_mask;

  // The latest tokens for which tickets were made. A signed URL doesn't say which of them it comes from.
  std::vector<std::string> token_ids;

  // Returns whether it is new.
  bool add_token(const std::string& id);

  // Sets the notes, and a lifetime of `timeout_seconds` from now.
  void write_with_timeout(api::PolicyChange::Builder policy) const;
  void write(api::PolicyChange::Builder policy) const;
};

struct Sandbox {
  // Nothing for any other VM.
  static std::optional<Sandbox> of(api::VmInfo::Reader vm);

  [[nodiscard]] std::string id() const { return info->getId(); }

  // A VM that the node has suspended for reasons of its own counts as running, since any request wakes it.
  [[nodiscard]] bool is_paused() const;

  // As in a list.
  [[nodiscard]] Json describe() const;

  Message<api::VmInfo> info;
  Settings settings;
};

// The SDKs look for these words.
constexpr const char* kNotFoundWords = "The sandbox was not found";
[[noreturn]] void fail_as_gone(std::string_view id);

// The label that marks the VMs and snapshots of this API.
inline const TextMap::value_type& own_label() {
  static const TextMap::value_type kLabel("ramet/api", "e2b");
  return kLabel;
}

void fill_labels(capnp::List<api::Label>::Builder list, const TextMap& labels);
TextMap to_map(capnp::List<api::Label>::Reader labels);

// For the variables of a command or of a spec.
template <typename List>
void fill_variables(List list, const TextMap& variables) {
  unsigned index = 0;
  for (const auto& [name, value] : variables) {
    list[index].setName(name);
    list[index++].setValue(value);
  }
}

}  // namespace ramet::e2b
