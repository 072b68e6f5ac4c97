#include "ramet/actors/rules/admission.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

const Share kOneGiB{"default", 1, kGiB};

std::vector<VmId> new_vms(size_t count) {
  std::vector<VmId> ids;
  std::generate_n(std::back_inserter(ids), count, VmId::generate);
  return ids;
}

TEST_CASE("Admission keeps to the overcommit ratio, and reservations come back") {
  Admission admission({2.0, 0});
  const HostMemory host{4 * kGiB, 4 * kGiB};
  const auto first = new_vms(7);
  admission.admit(first, kOneGiB, {}, host);
  CHECK(failure_of([&] { admission.admit(new_vms(2), kOneGiB, {}, host); }).message ==
        containing("admission.overcommit"));
  CHECK(admission.vm_count() == 7);
  admission.release(first.back());
  admission.release(first.back());
  admission.admit(new_vms(2), kOneGiB, {}, host);
  CHECK(admission.committed_bytes() == 8 * kGiB);
}

TEST_CASE("Admission keeps a floor of available memory, counting the VMs that are still starting") {
  Admission admission({100.0, kGiB});
  const HostMemory host{4 * kGiB, kGiB + 3 * Admission::kStartBytes};
  const auto first = new_vms(2);
  admission.admit(first, kOneGiB, {}, host);
  const Failure refusal = failure_of([&] { admission.admit(new_vms(2), kOneGiB, {}, host); });
  CHECK(refusal.code == ErrorCode::NO_CAPACITY);
  CHECK(refusal.message == containing("admission.memory_floor"));
  admission.mark_started(first.front());
  admission.admit(new_vms(2), kOneGiB, {}, host);
  CHECK(admission.vm_count() == 4);
}

}  // namespace
}  // namespace ramet::testing
