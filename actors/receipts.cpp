#include "ramet/actors/receipts.h"

#include "ramet/actors/traits.h"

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
  }
  return receipt;
}

}  // namespace ramet
