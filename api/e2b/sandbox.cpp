#include "ramet/api/e2b/sandbox.h"

#include "ramet/api/e2b/exchange.h"
#include "ramet/schema/id.h"

namespace ramet::e2b {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Defaults, user, directory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Settings, template_id, defaults, metadata, timeout_seconds,
                                                pauses_at_timeout, keeps_memory_at_timeout,
                                                resumes_on_traffic, was_paused, allows_internet, allowed,
                                                denied, is_public, host_mask, token_ids)

bool Settings::add_token(const std::string& id) {
  if (std::ranges::count(token_ids, id) > 0) {
    return false;
  }
  token_ids.insert(token_ids.begin(), id);
  token_ids.resize(std::min(token_ids.size(), kMaxTokens));
  return true;
}

void Settings::write(api::PolicyChange::Builder policy) const {
  const std::string notes = to_json_text(*this);
  if (notes.size() > api::MAX_NOTES_BYTES) {
    fail(ErrorCode::INVALID_ARGUMENT, "a sandbox's metadata and network rules may take ",
         format_bytes(api::MAX_NOTES_BYTES));
  }
  policy.getNotes().setValue(notes);
}

void Settings::write_with_timeout(api::PolicyChange::Builder policy) const {
  write(policy);
  policy.getLifetime().setMillis(std::max(uint64_t{timeout_seconds} * 1000, api::MIN_IDLE_MILLIS));
  const auto pause = keeps_memory_at_timeout ? api::LifetimeEnd::SUSPEND : api::LifetimeEnd::STOP;
  policy.getAfterLifetime().setValue(pauses_at_timeout ? pause : api::LifetimeEnd::DELETE);
}

std::optional<Sandbox> Sandbox::of(api::VmInfo::Reader vm) {
  if (std::ranges::count(to_map(vm.getLabels()), own_label()) == 0) {
    return std::nullopt;
  }
  // Its tenant may have put anything there.
  try {
    return Sandbox{Message<api::VmInfo>(vm), parse_json(view(vm.getPolicy().getNotes())).get<Settings>()};
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const kj::Exception&) {
    return std::nullopt;
  }
}

bool Sandbox::is_paused() const {
  const api::VmState state = info->getState();
  const bool is_suspended = state == api::VmState::SUSPENDED || state == api::VmState::SUSPENDING;
  const int64_t end = info->getExpiresUnixNanos();
  const bool has_timed_out = end == 0 ? is_suspended : settings.pauses_at_timeout && end <= unix_nanos_now();
  return settings.was_paused || has_timed_out || state == api::VmState::STOPPED ||
         state == api::VmState::FAILED;
}

Json Sandbox::describe() const {
  const auto size = info->getSize();
  const int64_t end = info->getExpiresUnixNanos();
  return {{"sandboxID", id()},
          {"templateID", settings.template_id},
          {"alias", settings.template_id},
          {"clientID", view(info->getNode())},
          {"envdVersion", kEnvdVersion},
          {"state", is_paused() ? "paused" : "running"},
          {"startedAt", format_time(info->getCreatedUnixNanos())},
          {"endAt", format_time(end == 0 || is_paused() ? unix_nanos_now() : end)},
          {"cpuCount", size.getCpus()},
          {"memoryMB", size.getMemoryBytes() / kMiB},
          {"diskSizeMB", size.getDiskBytes() / kMiB},
          {"metadata", settings.metadata},
          {"volumeMounts", Json::array()},
          {"pausedRetentionSeconds", nullptr},
          {"expiresAt", nullptr}};
}

void fail_as_gone(std::string_view id) {
  fail(kSandboxGone, kNotFoundWords, ": ", printable(id),
       " is paused, or the sandbox was killed or reached its end of life");
}

void fill_labels(capnp::List<api::Label>::Builder list, const TextMap& labels) {
  unsigned index = 0;
  for (const auto& [key, value] : labels) {
    list[index].setKey(key);
    list[index++].setValue(value);
  }
}

TextMap to_map(capnp::List<api::Label>::Reader labels) {
  TextMap entries;
  for (const auto label : labels) {
    entries.emplace(view(label.getKey()), view(label.getValue()));
  }
  return entries;
}

}  // namespace ramet::e2b
