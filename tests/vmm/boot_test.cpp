#include "ramet/node/host.h"
#include "ramet/tests/testing.h"
#include "ramet/vmm/boot/kernel.h"

namespace ramet::testing {
namespace {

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

}  // namespace
}  // namespace ramet::testing
