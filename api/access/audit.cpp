#include "ramet/api/access/audit.h"

#include <capnp/dynamic.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ramet/schema/error.h"
#include "ramet/schema/message.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/schema/rpc/methods.h"

namespace ramet {
namespace {

using capnp::DynamicCapability;
using capnp::DynamicStruct;
using Json = nlohmann::ordered_json;
using Log = std::shared_ptr<spdlog::logger>;
using Names = std::initializer_list<std::string_view>;

constexpr size_t kMaxTextBytes = 512;
constexpr unsigned kMaxItems = 256;

bool is_among(std::string_view name, Names names) {
  return std::ranges::count(names, name) > 0;
}

const Method& rules_of(capnp::InterfaceSchema::Method method) {
  return *Method::find(method.getContainingInterface().getProto().getId(), method.getOrdinal());
}

// Streams and processes need no proxy, since the call that began them is logged.
bool is_audited(capnp::Type type) {
  return type.isInterface() &&
         std::ranges::any_of(items_of(type.asInterface().getMethods()),
                             [](auto method) { return rules_of(method).audit == Audit::ALWAYS; });
}

std::string_view name_of(const capnp::StructSchema::Field& field) {
  return view(field.getProto().getName());
}

std::string shortened(capnp::Text::Reader text) {
  return std::string(view(text).substr(0, kMaxTextBytes));
}

bool may_hold_password(std::string_view address) {
  return address.substr(0, address.rfind("@sha256:")).find_first_of("@?") != std::string_view::npos;
}

// A new parameter or field is left out until it is named here, with all that is in it.
bool is_shown(std::string_view name) {
  return is_among(name, {"count", "from", "id", "idOrName", "name", "node", "number", "path", "port",
                         "revision", "snapshot", "to", "user", "vm"}) ||
         is_among(name, {"spec", "image", "recipe", "repositories", "buildEgress"}) ||
         is_among(name, {"policy", "millis", "value", "none", "open", "allow"}) ||
         (name != "notes" &&
          capnp::Schema::from<api::PolicyChange>().findFieldByName(std::string(name)) != nullptr) ||
         is_among(name, {"grant", "grants", "revoke", "source", "hosted", "outside", "url", "access"}) ||
         is_among(name,
                  {"serviceGrants", "grantServices", "revokeServices", "names", "reference", "diskBytes"}) ||
         is_among(name, {"scope", "tenant", "admin", "repository", "standalone"}) ||
         is_among(name, {"quota", "vms", "cpus", "memoryBytes", "storedBytes"});
}

Json describe(DynamicStruct::Reader params);

// Null for what has no place in the log.
Json describe_value(const capnp::DynamicValue::Reader& value) {
  switch (value.getType()) {
    case capnp::DynamicValue::VOID:
      return true;
    case capnp::DynamicValue::UINT:
      return value.as<uint64_t>();
    case capnp::DynamicValue::TEXT:
      return shortened(value.as<capnp::Text>());
    case capnp::DynamicValue::ENUM:
      return kj::str(value).cStr();
    case capnp::DynamicValue::STRUCT: {
      const Json fields = describe(value.as<DynamicStruct>());
      return fields.empty() ? Json() : fields;
    }
    case capnp::DynamicValue::LIST: {
      const auto list = value.as<capnp::DynamicList>();
      Json items = Json::array();
      for (unsigned index = 0; index < std::min(list.size(), kMaxItems); ++index) {
        items.push_back(describe_value(list[index]));
      }
      return items;
    }
    default:
      return nullptr;
  }
}

Json describe(DynamicStruct::Reader params) {
  Json details = Json::object();
  for (const auto field : params.getSchema().getFields()) {
    const std::string name(name_of(field));
    if (!params.has(field)) {
      continue;
    }
    const auto value = params.get(field);
    if (name == "command" && value.as<api::Command>().getArgv().size() > 0) {
      details["program"] = shortened(value.as<api::Command>().getArgv()[0]);
      details["user"] = shortened(value.as<api::Command>().getUser());
    } else if (is_among(name, {"url", "reference", "image", "name"}) &&
               value.getType() == capnp::DynamicValue::TEXT &&
               may_hold_password(view(value.as<capnp::Text>()))) {
      details[name] = "(may hold a password)";
    } else if (Json shown = is_shown(name) ? describe_value(value) : Json(); !shown.is_null()) {
      details[name] = std::move(shown);
    }
  }
  return details;
}

// That of a result which describes something.
std::string id_in(DynamicStruct::Reader results) {
  for (const auto field : results.getSchema().getFields()) {
    if (name_of(field) == "id") {
      return results.get(field).as<capnp::Text>();
    }
    if (field.getType().isStruct() && results.has(field) &&
        is_among(name_of(field), {"info", "imported", "vm", "snapshot"})) {
      return id_in(results.get(field).as<DynamicStruct>());
    }
  }
  return "";
}

// Who calls, and on what.
struct Caller {
  Log log;
  std::string token;
  std::string tenant;
  std::string subject{};
  std::string user{};  // In the guest, for its files.
};

// One call, which is written when it is let go.
struct Entry {
  Entry(Caller where, const Method& called, Json given)
      : caller(std::move(where)), method(called), params(std::move(given)) {}
  Entry(const Entry&) = delete;

  ~Entry() {
    if (method.audit != Audit::ALWAYS && outcome != "permissionDenied" &&
        (method.audit != Audit::IF_MISSING || outcome != "notFound")) {
      return;
    }
    if (!caller.user.empty()) {
      params["user"] = caller.user;
    }
    const Json line = {{"token", caller.token},     {"tenant", caller.tenant}, {"call", method.title},
                       {"subject", caller.subject}, {"params", params},        {"ids", ids},
                       {"outcome", outcome}};
    // The logger's pattern opens the object, with the time.
    caller.log->info(line.dump(-1, ' ', false, Json::error_handler_t::replace).substr(1));
  }

  Caller caller;
  const Method& method;
  Json params;
  std::vector<std::string> ids;  // In the answer.
  std::string_view outcome = "cancelled";
};

class AuditProxy final : public DynamicCapability::Server {
 public:
  AuditProxy(DynamicCapability::Client target, Caller caller)
#if CAPNP_VERSION_MAJOR < 1
      : Server(target.getSchema()),
#else
      : Server(target.getSchema(), {.allowCancellation = true}),
#endif
        target_(kj::mv(target)),
        caller_(std::move(caller)) {
  }

 private:
  kj::Promise<void> call(capnp::InterfaceSchema::Method method,
                         capnp::CallContext<DynamicStruct, DynamicStruct> context) override {
    allow_cancellation(context);
    auto request = target_.newRequest(method);
    copy_fields(context.getParams(), request);
    const auto entry = std::make_shared<Entry>(caller_, rules_of(method), describe(request.asReader()));
    context.releaseParams();
    return request.send().then(
        [context, entry](const DynamicStruct::Reader& results) mutable {
          entry->outcome = "ok";
          context.setResults(results);
          follow(context.getResults(), *entry);
        },
        [entry](kj::Exception&& failure) {
          entry->outcome = ramet::name_of(to_failure(failure).code);
          kj::throwFatalException(kj::mv(failure));
        });
  }

  // Notes the ids among the results, and puts a proxy before each capability.
  static void follow(DynamicStruct::Builder results, Entry& entry) {
    const std::string id = id_in(results.asReader());
    if (!id.empty()) {
      entry.ids.push_back(id);
    }
    for (const auto field : results.getSchema().getFields()) {
      if (name_of(field) == "forks") {
        auto forks = results.get(field).as<capnp::DynamicList>();
        // NOLINTNEXTLINE(modernize-loop-convert): this list's iterator doesn't compile.
        for (unsigned index = 0; index < forks.size(); ++index) {
          follow(forks[index].as<DynamicStruct>(), entry);
        }
      } else if (is_audited(field.getType()) && results.has(field)) {
        DynamicCapability::Client proxy =
            kj::heap<AuditProxy>(results.get(field).as<DynamicCapability>(), onward(entry, id));
        results.set(field, kj::mv(proxy));
      }
    }
  }

  static Caller onward(const Entry& entry, const std::string& id) {
    Caller caller = entry.caller;
    if (entry.method.title == "Admin.actAs") {
      caller.tenant = entry.params.value("name", "");
    } else if (entry.method.title == "Vm.files") {
      caller.user = entry.params.value("user", "");
    } else {
      caller.subject =
          id.empty() ? entry.params.value("id", entry.params.value("idOrName", caller.subject)) : id;
    }
    return caller;
  }

  DynamicCapability::Client target_;
  Caller caller_;
};

class AuditedGateway final : public CancellableServer<api::Gateway> {
 public:
  AuditedGateway(api::Gateway::Client gateway, Log log) : gateway_(kj::mv(gateway)), log_(std::move(log)) {}

 private:
  kj::Promise<void> login(LoginContext context) override {
    auto request = gateway_.loginRequest();
    request.setToken(context.getParams().getToken());
    api::Tenant::Client tenant = request.send().getTenant();
    return tenant.infoRequest().send().then([context, tenant, log = log_](auto info) mutable {
      const auto token = info.getToken();
      const Caller caller{log, token.hasId() ? token.getId().cStr() : "admin.token", token.getTenant()};
      DynamicCapability::Client proxy = kj::heap<AuditProxy>(kj::mv(tenant), caller);
      context.getResults().setTenant(proxy.as<api::Tenant>());
    });
  }

  api::Gateway::Client gateway_;
  Log log_;
};

}  // namespace

api::Gateway::Client audited(api::Gateway::Client gateway, Log log) {
  log->set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ",%v)", spdlog::pattern_time_type::utc);
  log->flush_on(spdlog::level::info);
  return kj::heap<AuditedGateway>(kj::mv(gateway), std::move(log));
}

}  // namespace ramet
