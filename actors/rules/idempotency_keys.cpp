#include "ramet/actors/rules/idempotency_keys.h"

#include "ramet/actors/rules/traits.h"

namespace ramet {

std::string describe_creation(api::VmSpec::Reader spec) {
  return "create " + fingerprint(Message<api::VmSpec>(spec));
}

std::string describe_fork(const VmId& parent, uint32_t count) {
  return concat("fork ", parent, " ", count);
}

IdempotentResult blank_result(capnp::Text::Reader tenant, capnp::Text::Reader key,
                              const std::string& request) {
  require_valid_key(key);
  return IdempotentResult::build([&](auto result) {
    result.setTenant(tenant);
    result.setKey(key);
    result.setRequest(request);
  });
}

std::vector<std::string> things_of(records::IdempotentResult::Reader result) {
  std::vector<std::string> ids;
  for (const auto vm : result.getVms()) {
    ids.emplace_back(vm.getId());
  }
  for (const auto id : {result.getSnapshot().getId(), result.getRepository().getId()}) {
    if (id.size() > 0) {
      ids.emplace_back(id);
    }
  }
  return ids;
}

void fail_as_deleted(records::IdempotentResult::Reader result, std::string_view id) {
  fail(ErrorCode::NOT_FOUND, "the request with the idempotency key '", printable(view(result.getKey())),
       "' made ", id, result.getVms().size() > 1 ? " among others" : "",
       ", and that is gone; use a new key to make another");
}

void require_same_request(const IdempotentResult& result, const IdempotentResult& blank_result) {
  if (result->getRequest() != blank_result->getRequest()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the idempotency key '", printable(view(blank_result->getKey())),
         "' was used for another request");
  }
}

std::optional<IdempotentResult> find_answer(const storage::CatalogReader& catalog,
                                            const IdempotentResult& blank_result) {
  auto result = catalog.find_result(view(blank_result->getTenant()), view(blank_result->getKey()));
  if (result) {
    require_same_request(*result, blank_result);
    for (const std::string& id : things_of(**result)) {
      if (!catalog.is_in_cluster() && catalog.tenant_of(id).empty()) {
        fail_as_deleted(**result, id);
      }
    }
  }
  return result;
}

}  // namespace ramet
