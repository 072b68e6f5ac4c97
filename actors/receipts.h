#pragma once

#include <capnp/any.h>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog_reader.h"
#include "ramet/storage/layer.h"

// How a request with an idempotency key is known again.
namespace ramet {

using Receipt = Message<records::Receipt>;

template <typename Struct>
std::string fingerprint(const Message<Struct>& message) {
  const kj::Array<capnp::word> canonical = capnp::canonicalize(*message);
  return concat(std::hex, storage::checksum(bytes_of(canonical.asBytes())));
}

std::string describe_creation(api::VmSpec::Reader spec);
std::string describe_fork(const VmId& parent, uint32_t count);

// The beginning of a request's receipt.
Receipt ticket(capnp::Text::Reader tenant, capnp::Text::Reader key, const std::string& request);

// These two throw `invalidArgument` if the ticket's key was used for another request.
void require_same_request(const Receipt& receipt, const Receipt& ticket);
std::optional<Receipt> find_answer(const storage::CatalogReader& catalog, const Receipt& ticket);

}  // namespace ramet
