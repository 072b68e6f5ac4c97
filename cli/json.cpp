#include "ramet/cli/json.h"

#include "ramet/schema/error.h"
#include "ramet/schema/network/egress.h"

namespace ramet::cli {
namespace {

using capnp::DynamicValue;

// The ids of $optional and $internal in annotations.capnp.
constexpr uint64_t kOptional = 0xe3a1f07c5b92d466;
constexpr uint64_t kInternal = 0xe3a1f07c5b92d467;

bool has_mark(capnp::StructSchema::Field field, uint64_t id) {
  return std::ranges::any_of(items_of(field.getProto().getAnnotations()),
                             [id](auto mark) { return mark.getId() == id; });
}

std::string snake_case(std::string_view name) {
  std::string words;
  for (const unsigned char letter : name) {
    words += std::isupper(letter) != 0 ? concat('_', static_cast<char>(std::tolower(letter)))
                                       : std::string(1, static_cast<char>(letter));
  }
  return words;
}

Json value_to_json(const DynamicValue::Reader& value, capnp::Type type) {
  if (type == capnp::Schema::from<capnp::List<api::Label>>()) {
    return to_json(value.as<capnp::List<api::Label>>());
  }
  if (type == capnp::Schema::from<api::GrantInfo>()) {
    return to_json(value.as<api::GrantInfo>());
  }
  if (type == capnp::Schema::from<api::Egress>()) {
    const std::vector<std::string> words = to_words(value.as<api::Egress>());
    return value.as<api::Egress>().isAllow() ? Json(words) : Json(words.front());
  }
  switch (value.getType()) {
    case DynamicValue::BOOL:
      return value.as<bool>();
    case DynamicValue::UINT:
      return value.as<uint64_t>();
    case DynamicValue::FLOAT:
      return value.as<double>();
    case DynamicValue::TEXT:
      return view(value.as<capnp::Text>());
    case DynamicValue::ENUM: {
      const auto known = type.asEnum().getEnumerants();
      const uint16_t ordinal = value.as<capnp::DynamicEnum>().getRaw();
      return ordinal < known.size() ? view(known[ordinal].getProto().getName()) : "unknown";
    }
    case DynamicValue::STRUCT:
      return to_json(value.as<capnp::DynamicStruct>());
    case DynamicValue::LIST: {
      Json array = Json::array();
      for (const auto item : value.as<capnp::DynamicList>()) {
        array.push_back(value_to_json(item, type.asList().getElementType()));
      }
      return array;
    }
    default:
      return value.as<int64_t>();
  }
}

}  // namespace

Json to_json(capnp::DynamicStruct::Reader record) {
  constexpr std::string_view kTime = "UnixNanos";
  Json object = Json::object();
  for (const auto field : record.getSchema().getFields()) {
    const std::string_view name = view(field.getProto().getName());
    const Json value = value_to_json(record.get(field), field.getType());
    const bool is_none =
        has_mark(field, kOptional) && (!record.has(field) || value == 0 || value == Json(""));
    if (name == "size" || name == "policy") {
      object.update(value);
    } else if (name == "unixNanos" || name.ends_with(kTime)) {
      const std::string stem = snake_case(name.substr(0, name.size() - kTime.size()));
      object[stem.empty() ? "time" : stem] = is_none ? Json() : Json(format_time(value.get<int64_t>()));
    } else if (!has_mark(field, kInternal)) {
      object[snake_case(name)] = is_none ? Json() : value;
    }
  }
  return object;
}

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

Json to_json(api::CommandInfo::Reader command) {
  return {{"id", view(command.getId())},
          {"running", command.getRunning()},
          {"attached", command.getAttached()},
          {"terminal", command.getHasTerminal()},
          {"summary", view(command.getSummary())}};
}

Json to_json(api::GrantInfo::Reader grant) {
  if (grant.isService()) {
    return {{"service", view(grant.getService())}, {"guest_url", view(grant.getGuestUrl())}};
  }
  return {{"repository", view(grant.isHosted() ? grant.getHosted() : grant.getOutside())},
          {"access", enum_name(grant.getAccess())},
          {"guest_url", view(grant.getGuestUrl())}};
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
               {"drained", node.getDrained()},
               {"drain", node.hasDrain() ? Json{{"moved", node.getDrain().getMoved()},
                                                {"left", node.getDrain().getLeft()},
                                                {"problem", text_or_null(node.getDrain().getProblem())}}
                                         : Json()},
               {"reaches_etcd", node.getReachesEtcd()}};
  if (const auto info = node.getInfo(); node.hasInfo()) {
    json.update({{"version", view(info.getVersion())},
                 {"host", view(info.getHost())},
                 {"running_vms", info.getRunningVms()},
                 {"committed_memory_bytes", info.getCommittedMemoryBytes()},
                 {"memory_limit_bytes", info.getMemoryLimitBytes()},
                 {"available_memory_bytes", info.getAvailableMemoryBytes()},
                 {"stored_bytes", info.getStoredBytes()},
                 {"bucket", info.hasBucket() ? to_json(info.getBucket()) : Json()}});
  }
  return json;
}

Json to_json(api::VmUsage::Reader vm) {
  Json object = {{"id", view(vm.getId())}};
  object.update(to_json(vm.getUsage()));
  return object;
}

}  // namespace ramet::cli
