#include "ramet/actors/rules/idempotency_keys.h"

#include "ramet/actors/rules/traits.h"

namespace ramet {

std::string describe_creation(api::VmSpec::Reader spec) {
  return "create " + fingerprint(Message<api::VmSpec>(spec));
}

std::string describe_fork(const VmId& parent, uint32_t count) {
  return concat("fork ", parent, " ", count);
}

Receipt ticket(capnp::Text::Reader tenant, capnp::Text::Reader key, const std::string& request) {
  require_valid_key(key);
  return Receipt::build([&](auto receipt) {
    receipt.setTenant(tenant);
    receipt.setKey(key);
    receipt.setRequest(request);
  });
}

std::vector<std::string> things_of(records::Receipt::Reader receipt) {
  std::vector<std::string> ids;
  for (const auto vm : receipt.getVms()) {
    ids.emplace_back(vm.getId());
  }
  for (const auto id : {receipt.getSnapshot().getId(), receipt.getRepository().getId()}) {
    if (id.size() > 0) {
      ids.emplace_back(id);
    }
  }
  return ids;
}

void fail_as_deleted(records::Receipt::Reader receipt, std::string_view id) {
  fail(ErrorCode::NOT_FOUND, "the request with the idempotency key '", printable(view(receipt.getKey())),
       "' made ", id, receipt.getVms().size() > 1 ? " among others" : "",
       ", and that is gone; use a new key to make another");
}

void require_same_request(const Receipt& receipt, const Receipt& ticket) {
  if (receipt->getRequest() != ticket->getRequest()) {
    fail(ErrorCode::INVALID_ARGUMENT, "the idempotency key '", printable(view(ticket->getKey())),
         "' was used for another request");
  }
}

std::optional<Receipt> find_answer(const storage::CatalogReader& catalog, const Receipt& ticket) {
  auto receipt = catalog.find_receipt(view(ticket->getTenant()), view(ticket->getKey()));
  if (receipt) {
    require_same_request(*receipt, ticket);
    for (const std::string& id : things_of(**receipt)) {
      if (!catalog.is_in_cluster() && catalog.tenant_of(id).empty()) {
        fail_as_deleted(**receipt, id);
      }
    }
  }
  return receipt;
}

}  // namespace ramet
