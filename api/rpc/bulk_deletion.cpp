#include "ramet/api/rpc/bulk_deletion.h"

#include "ramet/schema/rpc/connection.h"

namespace ramet {
namespace {

// So many are deleted at once.
constexpr uint32_t kPageSize = 32;

kj::Promise<std::optional<Failure>> delete_vm(api::Tenant::Client& tenant, capnp::Text::Reader id) {
  auto request = tenant.getVmRequest();
  request.setId(id);
  return failure_in(done(request.send().getVm().deleteRequest().send()));
}

}  // namespace

Async<uint64_t> delete_labelled_vms(api::Tenant::Client tenant, std::string owner,
                                    Message<api::Tenant::DeleteVmsParams> wishes) {
  if (wishes->getLabels().size() == 0) {
    fail(ErrorCode::INVALID_ARGUMENT, "give at least one label, or this would delete every VM");
  }
  uint64_t deleted = 0;
  std::optional<Failure> refusal;
  std::string cursor;
  do {
    auto listing = tenant.listVmsRequest();
    listing.setLabels(wishes->getLabels());
    listing.setCursor(cursor);
    listing.setLimit(kPageSize);
    const auto page = co_await listing.send();
    std::vector<kj::Promise<std::optional<Failure>>> deletions;
    for (const auto vm : page.getVms()) {
      if (view(vm.getTenant()) == owner) {
        deletions.push_back(delete_vm(tenant, vm.getId()));
      }
    }
    for (auto& deletion : deletions) {
      const std::optional<Failure> failure = co_await kj::mv(deletion);
      deleted += failure ? 0 : 1;
      refusal = failure && failure->code != ErrorCode::NOT_FOUND ? failure : refusal;
    }
    cursor = view(page.getNextCursor());
  } while (!cursor.empty());
  if (refusal) {
    fail(refusal->code, deleted, " were deleted, but not all: ", refusal->message);
  }
  co_return deleted;
}

}  // namespace ramet
