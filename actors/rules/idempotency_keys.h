#pragma once

#include <capnp/any.h>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/catalog_reader.h"
#include "ramet/storage/layers/layer.h"

// How a request with an idempotency key is known again.
namespace ramet {

using IdempotentResult = Message<records::IdempotentResult>;

template <typename Struct>
std::string fingerprint(const Message<Struct>& message) {
  const kj::Array<capnp::word> canonical = capnp::canonicalize(*message);
  return concat(std::hex, storage::checksum(bytes_of(canonical.asBytes())));
}

std::string describe_creation(api::VmSpec::Reader spec);
std::string describe_fork(const VmId& parent, uint32_t count);

// The beginning of a request's result.
IdempotentResult blank_result(capnp::Text::Reader tenant, capnp::Text::Reader key,
                              const std::string& request);

// The ids of the VMs, the snapshot or the repository that its request has made.
std::vector<std::string> things_of(records::IdempotentResult::Reader result);

// Throws `notFound`, for a request that is repeated after this thing of its result was deleted.
[[noreturn]] void fail_as_deleted(records::IdempotentResult::Reader result, std::string_view id);

// These two throw `invalidArgument` if the blank result's key was used for another request. The second also
// fails as above, unless the node is in a cluster, where the thing may be on another.
void require_same_request(const IdempotentResult& result, const IdempotentResult& blank_result);
std::optional<IdempotentResult> find_answer(const storage::CatalogReader& catalog,
                                            const IdempotentResult& blank_result);

}  // namespace ramet
