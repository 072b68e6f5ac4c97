// What a sandbox is made from. Two templates are built in, as specs. Any other is a set of snapshots, one for
// each of its tags, which are found by their labels.
#pragma once

#include "ramet/api/e2b/options.h"
#include "ramet/api/e2b/sandbox.h"
#include "ramet/schema/rpc/async.h"

namespace ramet::e2b {

constexpr const char* kBaseTemplate = "base";
constexpr const char* kDefaultTag = "default";
constexpr const char* kDefaultUser = "user";

bool is_built_in(std::string_view name);

// NAME or NAME:TAG.
struct TemplateName {
  static TemplateName parse(const std::string& text);

  // Throws unless a tenant may give a template this name.
  void require_valid() const;

  [[nodiscard]] std::string text() const { return concat(name, ":", tag.empty() ? kDefaultTag : tag); }

  std::string name;
  std::string tag;  // Empty if none is given.
};

// What a snapshot's labels say.
struct Edition {
  static Edition of(api::SnapshotInfo::Reader snapshot);

  [[nodiscard]] TextMap labels() const;

  TemplateName name;    // Empty for a sandbox's snapshot that has none.
  std::string build;    // A UUID.
  std::string sandbox;  // The one that it was taken of. Empty if it was built.
  Defaults defaults;
};

using Snapshots = std::vector<Message<api::SnapshotInfo>>;

// Those of this tag or build, or all if the name has none. The oldest comes first.
Async<Snapshots> find_editions(api::Tenant::Client tenant, TemplateName name);

// Takes a snapshot of the VM, and then deletes any earlier one of that name and tag.
Async<Message<api::SnapshotInfo>> store_edition(api::Tenant::Client tenant, api::Vm::Client vm,
                                                Edition edition);

// The same for each tag. The VM is suspended first, so that they are all alike.
Async<void> store_under_tags(api::Tenant::Client tenant, api::Vm::Client vm, Edition edition,
                             std::vector<std::string> tags);

Async<void> delete_snapshots(api::Tenant::Client tenant, Snapshots snapshots);

struct Template {
  Message<api::VmSpec> spec;
  Defaults defaults;
};

// A built-in template, one of the tenant's, or any snapshot or image of the tenant's. Throws `notFound`.
Async<Template> find_template(Options options, api::Tenant::Client tenant, std::string id);

Template template_of_image(const std::string& name);

// Nothing unless the tenant has one of this name.
Async<std::optional<Message<api::ImageInfo>>> find_image(api::Tenant::Client tenant, std::string name);

// From the fields cpuCount and memoryMB.
void take_size(Fields& request, api::VmSpec::Builder spec);

// From the field tags, for the template of this name.
std::vector<std::string> take_tags(Fields& request, const std::string& name);

// For a VM that only serves to make a snapshot. It ends by itself if its node forgets it.
void make_temporary(api::VmSpec::Builder spec);

// Deletes such a VM after the work, whatever comes of that.
Async<void> then_delete(api::Vm::Client vm, kj::Promise<void>&& work);

std::string new_build_id();

}  // namespace ramet::e2b
