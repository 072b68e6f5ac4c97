#include "ramet/node/host.h"
#include "ramet/tests/testing.h"
#include "ramet/vmm/boot/kernel.h"
#include "ramet/vmm/kvm/cpu_model.h"

namespace ramet::testing {
namespace {

vmm::CpuModel model_with(uint32_t leaf, uint32_t ebx) {
  const kvm_cpuid_entry2 entry{leaf, 0, 0, 0, ebx, 0, 0, {}};
  return vmm::CpuModel::build([&](auto model) { model.setKvmCpuidEntries(data_of(object_bytes(entry))); });
}

TEST_CASE("A file that is no kernel is refused, with the cause") {
  const vmm::GuestMemory memory(128 * kMiB);
  const auto refusal = [&](const std::string& image) {
    return failure_of([&] { vmm::load_kernel(memory, bytes_of(std::string_view(image))); }).message;
  };
  const std::string good = read_file(sibling_program("ramet-freestanding"));
  CHECK(refusal(good).empty());
  CHECK(refusal(good.substr(0, 200)) == containing("cut short"));
  CHECK(refusal(random_text(4096, 1)) == containing("neither an ELF file nor a bzImage"));

  std::string without_note = good;
  without_note[without_note.find("Xen")] = 'Z';
  CHECK(refusal(without_note) == containing("no PVH entry point"));

  std::string gzipped(4096, 0);
  gzipped.replace(0x202, 4, "HdrS");
  gzipped[0x24c] = 16;
  CHECK(refusal(gzipped) == containing("not packed with zstd"));
}

TEST_CASE("A host that lacks a snapshot's CPU feature refuses it by name") {
  CHECK(failure_of([] {
          vmm::require_cpu_features(*model_with(7, 0x20), *model_with(7, 0x21));
        }).message.empty());
  const Failure failure =
      failure_of([] { vmm::require_cpu_features(*model_with(7, 0x21), *model_with(7, 0x1)); });
  CHECK(failure.code == ErrorCode::INCOMPATIBLE);
  CHECK(failure.message == containing("leaf 0x7.0 EBX bits 0x20"));
}

TEST_CASE("Each vCPU is a core with an APIC id of its own") {
  const vmm::CpuidList cpuid = vmm::cpuid_for_vcpu(*model_with(0xb, 0), 4, 5);
  REQUIRE(cpuid.count == 3);
  CHECK(cpuid.entries[0].ebx == 1);
  CHECK(cpuid.entries[1].eax == 3);
  CHECK(cpuid.entries[1].ebx == 5);
  CHECK(cpuid.entries[1].edx == 4);
}

}  // namespace
}  // namespace ramet::testing
