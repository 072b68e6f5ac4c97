#include "ramet/cli/json.h"

#include "ramet/cli/specs/policy.h"

namespace ramet::cli {
namespace {

Json number_or_null(uint64_t number) {
  return number == 0 ? Json() : Json(number);
}

Json signature_json(api::Commit::Signature::Reader signature) {
  return {{"name", view(signature.getName())},
          {"email", view(signature.getEmail())},
          {"time", format_time(signature.getUnixNanos())}};
}

}  // namespace

Json text_or_null(capnp::Text::Reader text) {
  return text.size() == 0 ? Json() : Json(view(text));
}

Json to_json(capnp::List<api::Label>::Reader labels) {
  Json object = Json::object();
  for (const auto label : labels) {
    object[label.getKey().cStr()] = view(label.getValue());
  }
  return object;
}

Json to_json(api::VmInfo::Reader vm) {
  Json json = {{"id", view(vm.getId())},
               {"state", enum_name(vm.getState())},
               {"cause", enum_name(vm.getCause())},
               {"reason", text_or_null(vm.getReason())},
               {"tenant", view(vm.getTenant())},
               {"node", view(vm.getNode())},
               {"parent", text_or_null(vm.getParent())},
               {"tree", view(vm.getTree())},
               {"cpus", vm.getSize().getCpus()},
               {"memory_bytes", vm.getSize().getMemoryBytes()},
               {"disk_bytes", vm.getSize().getDiskBytes()}};
  for (const Trait& trait : policy_traits()) {
    json[trait.json_key] = trait.to_json(vm.getPolicy());
  }
  json.update({{"dev_port", number_or_null(vm.getDevPort())},
               {"grants", to_json_array(vm.getGrants())},
               {"labels", to_json(vm.getLabels())},
               {"created", format_time(vm.getCreatedUnixNanos())},
               {"vmm_pid", number_or_null(vm.getVmmPid())}});
  return json;
}

Json to_json(api::SnapshotInfo::Reader snapshot) {
  return {{"id", view(snapshot.getId())},
          {"name", text_or_null(snapshot.getName())},
          {"tenant", view(snapshot.getTenant())},
          {"vm", view(snapshot.getVm())},
          {"has_memory", snapshot.getHasMemory()},
          {"cpus", snapshot.getSize().getCpus()},
          {"memory_bytes", snapshot.getSize().getMemoryBytes()},
          {"disk_bytes", snapshot.getSize().getDiskBytes()},
          {"egress", snapshot.hasEgress() ? egress_json(snapshot.getEgress()) : Json()},
          {"labels", to_json(snapshot.getLabels())},
          {"created", format_time(snapshot.getCreatedUnixNanos())}};
}

Json to_json(api::CommandInfo::Reader command) {
  return {{"id", view(command.getId())},
          {"running", command.getRunning()},
          {"attached", command.getAttached()},
          {"terminal", command.getHasTerminal()},
          {"summary", view(command.getSummary())}};
}

Json to_json(api::RepositoryInfo::Reader repository) {
  return {{"id", view(repository.getId())},
          {"name", view(repository.getName())},
          {"tenant", view(repository.getTenant())},
          {"url", text_or_null(repository.getUrl())},
          {"default_branch", view(repository.getDefaultBranch())},
          {"stored_bytes", repository.getStoredBytes()},
          {"created", format_time(repository.getCreatedUnixNanos())}};
}

Json to_json(api::Branch::Reader branch) {
  return {{"name", view(branch.getName())}, {"commit", view(branch.getCommit())}};
}

Json to_json(api::Commit::Reader commit) {
  Json parents = Json::array();
  for (const auto parent : commit.getParents()) {
    parents.push_back(view(parent));
  }
  return {{"id", view(commit.getId())},
          {"parents", parents},
          {"author", signature_json(commit.getAuthor())},
          {"committer", signature_json(commit.getCommitter())},
          {"message", view(commit.getMessage())}};
}

Json to_json(api::TreeEntry::Reader entry) {
  return {{"name", view(entry.getName())},
          {"kind", enum_name(entry.getKind())},
          {"size_bytes", entry.getSizeBytes()},
          {"id", view(entry.getId())}};
}

Json to_json(api::ChangedFile::Reader file) {
  return {{"kind", enum_name(file.getKind())},
          {"path", view(file.getPath())},
          {"old_path", text_or_null(file.getOldPath())}};
}

Json to_json(api::OverwrittenRef::Reader ref) {
  return {{"id", view(ref.getId())},
          {"name", view(ref.getName())},
          {"object", view(ref.getObject())},
          {"time", format_time(ref.getUnixNanos())}};
}

Json to_json(api::RefChange::Reader change) {
  return {{"name", view(change.getName())},
          {"before", text_or_null(change.getBefore())},
          {"after", text_or_null(change.getAfter())}};
}

Json to_json(api::GrantInfo::Reader grant) {
  return {{"repository", view(grant.isHosted() ? grant.getHosted() : grant.getOutside())},
          {"access", enum_name(grant.getAccess())},
          {"guest_url", view(grant.getGuestUrl())}};
}

Json to_json(api::TenantInfo::Reader tenant) {
  const auto quota = tenant.getQuota();
  return {{"name", view(tenant.getName())},
          {"quota",
           {{"vms", number_or_null(quota.getVms())},
            {"cpus", number_or_null(quota.getCpus())},
            {"memory_bytes", number_or_null(quota.getMemoryBytes())},
            {"stored_bytes", number_or_null(quota.getStoredBytes())}}},
          {"created", format_time(tenant.getCreatedUnixNanos())}};
}

Json to_json(api::TokenInfo::Reader token) {
  const auto scope = token.getScope();
  const int64_t expiry = token.getExpiresUnixNanos();
  return {{"id", view(token.getId())},
          {"tenant", view(token.getTenant())},
          {"scope", kind_of(scope)},
          {"vm", scope.isVm() ? Json(view(scope.getVm())) : Json()},
          {"repository", scope.isRepository() ? Json(view(scope.getRepository().getId())) : Json()},
          {"access", scope.isRepository() ? Json(enum_name(scope.getRepository().getAccess())) : Json()},
          {"description", text_or_null(token.getDescription())},
          {"created", format_time(token.getCreatedUnixNanos())},
          {"expires", expiry == 0 ? Json() : Json(format_time(expiry))},
          {"maker", text_or_null(token.getMaker())}};
}

Json to_json(api::MemberInfo::Reader node) {
  Json json = {{"id", view(node.getId())},
               {"address", text_or_null(node.getAddress())},
               {"reachable", node.getReachable()},
               {"draining", node.getDraining()},
               {"reaches_etcd", node.getReachesEtcd()}};
  if (const auto info = node.getInfo(); node.hasInfo()) {
    json.update({{"version", view(info.getVersion())},
                 {"host", view(info.getHost())},
                 {"running_vms", info.getRunningVms()},
                 {"committed_memory_bytes", info.getCommittedMemoryBytes()},
                 {"memory_limit_bytes", info.getMemoryLimitBytes()},
                 {"available_memory_bytes", info.getAvailableMemoryBytes()},
                 {"stored_bytes", info.getStoredBytes()}});
  }
  return json;
}

Json to_json(api::Usage::Reader usage) {
  return {{"cpu_seconds", usage.getCpuSeconds()},
          {"memory_byte_seconds", usage.getMemoryByteSeconds()},
          {"stored_bytes", usage.getStoredBytes()}};
}

Json to_json(api::VmUsage::Reader vm) {
  Json object = {{"id", view(vm.getId())}};
  object.update(to_json(vm.getUsage()));
  return object;
}

}  // namespace ramet::cli
