#include "ramet/actors/core/settings.h"
#include "ramet/tests/testing.h"
#include "ramet/vmm/cpu/features.h"
#include "ramet/vmm/cpu/model.h"
#include "ramet/vmm/cpu/msrs.h"
#include "ramet/vmm/cpu/topology.h"

namespace ramet::testing {
namespace {

using saved::CpuKind;
using vmm::choose_cpu;
using vmm::CpuDescription;
using vmm::feature;
namespace leaf = vmm::leaf;

constexpr std::array kServers = {"cascade-lake",   "ice-lake", "sapphire-rapids",
                                 "granite-rapids", "milan",    "genoa"};

// By names such as "milan 6.1".
const std::map<std::string, CpuDescription>& offers() {
  static const auto all = [] {
    std::map<std::string, CpuDescription> read;
    CpuDescription* offer = nullptr;
    for (const std::string& line : lines_of(read_file(RAMET_SOURCE_DIR "/tests/fixtures/server-cpus.txt"))) {
      std::istringstream words(line);
      std::string kind;
      words >> kind >> std::hex;
      if (std::string name, kernel; kind == "host" && words >> name >> kernel) {
        offer = &read[concat(name, " ", kernel)];
        words >> offer->arch_capabilities;
      } else if (uint32_t number = 0, subleaf = 0;
                 offer != nullptr && kind == "leaf" && words >> number >> subleaf) {
        vmm::CpuidEntry& entry = offer->entry(number, subleaf);
        words >> entry.eax >> entry.ebx >> entry.ecx >> entry.edx;
      } else if (offer != nullptr && kind == "msrs") {
        offer->msrs.assign(std::istream_iterator<uint32_t>(words), {});
      }
    }
    return read;
  }();
  REQUIRE(all.size() == 2 * kServers.size());
  return all;
}

CpuDescription offer_of(const std::string& server, const char* kernel = "6.18") {
  return offers().at(concat(server, " ", kernel));
}

CpuDescription without(CpuDescription cpu, std::string_view name) {
  const vmm::Feature& gone = feature(name);
  if (gone.word->field == nullptr) {
    cpu.arch_capabilities &= ~gone.mask();
  } else {
    cpu.entry(gone.word->leaf, gone.word->subleaf).*gone.word->field &= ~gone.mask();
  }
  return cpu;
}

std::string refusal_of(const CpuDescription& guest, const CpuDescription& offer) {
  const Failure failure = failure_of([&] { vmm::require_cpu(guest, offer); });
  CHECK((failure.message.empty() || failure.code == ErrorCode::INCOMPATIBLE));
  return failure.message;
}

std::string refusal_of_move(const std::string& from, const std::string& to) {
  return refusal_of(choose_cpu(offer_of(from), CpuKind::HOST), offer_of(to));
}

TEST_CASE("Each feature has one name and one bit") {
  std::set<std::string_view> names;
  std::set<std::pair<const vmm::FeatureWord*, unsigned>> bits;
  for (const vmm::Feature& each : vmm::known_features()) {
    CAPTURE(each.name);
    CHECK(names.insert(each.name).second);
    CHECK(bits.emplace(each.word, each.bit).second);
    CHECK(std::ranges::count(vmm::feature_words(), each.word) == 1);
  }
}

TEST_CASE("A guest with a baseline moves both ways between all servers of one vendor and level") {
  const CpuKind kind = GENERATE(CpuKind::V2, CpuKind::V3, CpuKind::V4, CpuKind::MOVABLE);
  for (const auto& [from, source] : offers()) {
    for (const auto& [to, target] : offers()) {
      CAPTURE(kind, from, to);
      if (kind == CpuKind::V4 && from.starts_with("milan")) {
        CHECK(failure_of([&, &offer = source] { choose_cpu(offer, kind); }).message ==
              containing("asks for x86-64-v4, but this host's CPU lacks AVX-512F, AVX-512DQ"));
      } else if (source.vendor() != target.vendor()) {
        CHECK(refusal_of(choose_cpu(source, kind), target) == containing(source.vendor()));
      } else if (kind == CpuKind::V4 && to.starts_with("milan")) {
        CHECK(refusal_of(choose_cpu(source, kind), target) == containing("AVX-512F"));
      } else {
        CHECK(refusal_of(choose_cpu(source, kind), target).empty());
      }
    }
  }
}

TEST_CASE("A baseline has its level's vector registers and no others, and claims no immunity") {
  for (const char* server : {"granite-rapids", "genoa"}) {
    CAPTURE(server);
    const auto components = [&](CpuKind kind) {
      return choose_cpu(offer_of(server), kind).find(leaf::kXsave).eax;
    };
    CHECK(components(CpuKind::V2) == 0);
    CHECK(components(CpuKind::V3) == 0x7);
    CHECK(components(CpuKind::V4) == 0xe7);
    CHECK(components(CpuKind::HOST) == 0x2e7);
    const CpuDescription guest = choose_cpu(offer_of(server), CpuKind::V3);
    CHECK(guest.find(leaf::kXsave).ecx == 832);
    CHECK(feature("AES").is_in(guest));
    for (const vmm::Feature& each : vmm::known_features()) {
      CAPTURE(each.name);
      CHECK(!(each.is_in(guest) && each.name.find("immunity") != std::string::npos));
    }
  }
}

TEST_CASE("A cluster's default is the third level, or the second on a host that lacks it") {
  CHECK(feature("AVX2").is_in(choose_cpu(offer_of("genoa"), CpuKind::MOVABLE)));
  CHECK(!feature("AVX-512F").is_in(choose_cpu(offer_of("genoa"), CpuKind::MOVABLE)));
  CHECK(!feature("AVX").is_in(choose_cpu(without(offer_of("genoa"), "BMI2"), CpuKind::MOVABLE)));
  CHECK(feature("SSE4.1").is_in(choose_cpu(without(offer_of("genoa"), "SSE4.2"), CpuKind::MOVABLE)));

  NodeSettings settings;
  CHECK(settings.cpu_kind() == CpuKind::HOST);
  settings.is_clustered = true;
  CHECK(settings.cpu_kind() == CpuKind::MOVABLE);
}

TEST_CASE("An upgrade of the host's kernel strands no guest, not even one of the first release") {
  for (const char* server : kServers) {
    CAPTURE(server);
    CHECK(refusal_of(choose_cpu(offer_of(server, "6.1"), CpuKind::HOST), offer_of(server)).empty());
    // That release gave a guest all that KVM offered, but for a few features that these offers lack too.
    CHECK(refusal_of(offer_of(server, "6.1"), offer_of(server)).empty());
  }
}

TEST_CASE("No guest is stranded by a kernel that changes its mind about TSA") {
  CpuDescription before = offer_of("milan");
  before.entry(leaf::kAmdFeatures).ecx = GENERATE(0x6, 0x80);
  CpuDescription after = before;
  after.entry(leaf::kAmdFeatures).ecx = 0;
  CHECK(choose_cpu(before, CpuKind::HOST).find(leaf::kAmdFeatures).ecx == 0);
  CHECK(refusal_of(before, after).empty());
}

TEST_CASE("A guest with its host's CPU moves to a newer one, and an older one names what it lacks") {
  CHECK(refusal_of_move("cascade-lake", "ice-lake").empty());
  CHECK(refusal_of_move("ice-lake", "sapphire-rapids").empty());
  CHECK(refusal_of_move("sapphire-rapids", "granite-rapids").empty());
  CHECK(refusal_of_move("milan", "genoa").empty());

  CHECK(refusal_of_move("genoa", "milan") == containing("AVX-512F"));
  CHECK(refusal_of_move("genoa", "milan") == containing("automatic IBRS"));
  CHECK(refusal_of_move("sapphire-rapids", "ice-lake") == containing("AVX-VNNI"));
  CHECK(refusal_of_move("sapphire-rapids", "ice-lake") == containing("BHI_CTRL"));
  CHECK(refusal_of_move("sapphire-rapids", "ice-lake") == containing("immunity to FBSDP"));
  CHECK(
      refusal_of_move("granite-rapids", "sapphire-rapids") ==
      "this host's CPU lacks features that the guest was given: DDPD_U, immunity to MCDT, immunity to PBRSB");
}

TEST_CASE("A guest of the first release is checked for the immunities in its MSR, and for unknown features") {
  CpuDescription old = offer_of("sapphire-rapids");
  const uint64_t immunities = std::exchange(old.arch_capabilities, 0);
  old.msrs = {vmm::msr::kTsc, vmm::msr::kArchCapabilities};
  old.entry(leaf::kMoreFeatures, 1).edx |= 1U << 30;
  const auto machine = Message<saved::Machine>::build([&](auto root) {
    root.setCpuModel(*old.to_model(0));
    root.initVcpus(1)[0].setMsrValues({uint64_t{5}, immunities});
  });
  CHECK(refusal_of(vmm::cpu_of(*machine), without(offer_of("sapphire-rapids"), "immunity to MDS")) ==
        containing("given: bit 30 of CPUID 7.1 EDX, immunity to MDS"));
}

TEST_CASE("AMX is hidden whole, also where KVM offers half of it") {
  CpuDescription offer = offer_of("sapphire-rapids", "6.1");
  offer.entry(leaf::kXsave).eax = GENERATE(0x602e7, 0x202e7);
  const CpuDescription guest = choose_cpu(offer, CpuKind::HOST);
  CHECK(guest.find(leaf::kXsave).eax == 0x2e7);
  CHECK(guest.find(leaf::kXsave).ecx == 0xa88);
  CHECK(guest.find(leaf::kXsave, 17).eax == 0);
  CHECK(guest.find(0x1d).eax == 0);
  for (const char* name : {"AMX-TILE", "AMX-BF16", "AMX-INT8", "XFD"}) {
    CHECK(!feature(name).is_in(guest));
  }
}

TEST_CASE("What a later KVM offers stays hidden until Ramet knows it") {
  CpuDescription offer = offer_of(GENERATE("granite-rapids", "genoa"));
  for (const vmm::FeatureWord* word : vmm::feature_words()) {
    offer.add_bits(*word, UINT64_MAX);
  }
  offer.entry(leaf::kXsave).eax = offer.entry(leaf::kXsave).edx = UINT32_MAX;
  offer.entry(0x29).eax = offer.entry(leaf::kMoreFeatures, 1).ecx = offer.entry(0x80000022).eax = 1;

  CpuDescription guest = choose_cpu(offer, CpuKind::HOST);
  CHECK(guest.find(leaf::kXsave).eax == 0x2e7);
  CHECK(guest.find(leaf::kXsave).edx + guest.find(leaf::kXsave, 1).ecx == 0);
  CHECK(guest.find(0x29).eax + guest.find(leaf::kMoreFeatures, 1).ecx + guest.find(0x80000022).eax == 0);
  for (const vmm::Feature& each : vmm::known_features()) {
    guest = each.use_on(offer) <= vmm::Use::kHint ? without(guest, each.name) : guest;
  }
  guest.entry(leaf::kExtendedFeatures).edx &= ~0x0183f3ffU;  // AMD's copies of leaf 1.
  for (const vmm::FeatureWord* word : vmm::feature_words()) {
    CAPTURE(word->name);
    CHECK(guest.bits(*word) == 0);
  }
}

TEST_CASE("A host that lays the vector registers out in another way is refused") {
  CpuDescription other = offer_of("genoa");
  other.entry(leaf::kXsave, 5).ebx = 0x440;
  CHECK(refusal_of(choose_cpu(offer_of("genoa"), CpuKind::V4), other) == containing("XSAVE component 5"));
  CHECK(refusal_of(choose_cpu(offer_of("genoa"), CpuKind::V3), other).empty());
}

TEST_CASE("Every MSR that a server's KVM has is saved, or belongs to what no guest is given") {
  const std::map<std::string, std::set<uint32_t>> left_out = {
      {"the old names of KVM's clock", {0x11, 0x12}},
      {"system management mode", {0x34, 0x9e}},
      {"nested guests", {0x3a, 0xc0000104, 0xc0010117}},
      {"WAITPKG, XFD and MPX", {0xe1, 0x1c4, 0x1c5, 0xd90}},
      {"branch records", {0x1d9, 0x1db, 0x1dc, 0x1dd, 0x1de}},
      {"power management", {0x1fc}},
      {"CET", {0x6a0, 0x6a2, 0x6a4, 0x6a5, 0x6a6, 0x6a7, 0x6a8}},
      {"asynchronous page faults", {0x4b564d02, 0x4b564d06, 0x4b564d07}},
      {"performance counters", {0xc0000300, 0xc0000301, 0xc0000302, 0xc0000303}}};
  for (const auto& [name, offer] : offers()) {
    const std::vector<uint32_t> saved = choose_cpu(offer, CpuKind::HOST).msrs;
    CHECK(saved.back() == vmm::msr::kTscDeadline);
    for (const uint32_t msr : offer.msrs) {
      INFO(name << ": " << std::hex << msr);
      CHECK(std::ranges::count(saved, msr) +
                std::ranges::count_if(left_out,
                                      [&](const auto& group) { return group.second.contains(msr); }) ==
            1);
    }
  }
}

TEST_CASE("Each vCPU is a core with an APIC id of its own") {
  CpuDescription cpu;
  cpu.entry(leaf::kTopology);
  const vmm::CpuidList cpuid = vmm::cpuid_for_vcpu(cpu, 4, 5);
  REQUIRE(cpuid.count == 3);
  CHECK(cpuid.entries[0].ebx == 1);
  CHECK(cpuid.entries[1].eax == 3);
  CHECK(cpuid.entries[1].ebx == 5);
  CHECK(cpuid.entries[1].edx == 4);
}

}  // namespace
}  // namespace ramet::testing
