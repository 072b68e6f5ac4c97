#include "ramet/actors/admission.h"

#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

TEST_CASE("Admission takes all of a request or none, up to the overcommit ratio") {
  Admission admission({2, 0});
  const HostMemory host{4 * kGiB, 4 * kGiB};
  auto seats = admission.admit(6, kGiB, 0, host);
  const Failure failure = failure_of([&] { admission.admit(3, kGiB, 0, host); });
  CHECK(failure.code == ErrorCode::NO_CAPACITY);
  CHECK(failure.message == containing("admission.overcommit"));
  CHECK(admission.vm_count() == 6);

  seats.pop_back();
  CHECK(admission.admit(3, kGiB, 0, host).size() == 3);
  CHECK(admission.committed_bytes() == 5 * kGiB);
}

TEST_CASE("Admission keeps the floor of memory, and counts the VMs that are still starting") {
  Admission admission({100, kGiB});
  const HostMemory host{4 * kGiB, kGiB + 2 * Admission::kStartBytes};
  CHECK(admission.admit(2, kGiB, 0, host).size() == 2);
  CHECK(failure_of([&] { admission.admit(3, kGiB, 0, host); }).message ==
        containing("admission.memory_floor"));
  CHECK(failure_of([&] { admission.admit(1, kGiB, 2, host); }).code == ErrorCode::NO_CAPACITY);
}

}  // namespace
}  // namespace ramet::testing
