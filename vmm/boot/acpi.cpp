#include "ramet/vmm/boot/acpi.h"

#include <numeric>

#include "dsdt.hex"
#include "ramet/vmm/layout.h"

// Offsets are those of the ACPI specification, version 6.
namespace ramet::vmm {
namespace {

constexpr std::string_view kMaker = "RAMET ";

class Table {
 public:
  // Writes at an offset, and grows the table to hold it.
  void put(size_t offset, Bytes content) {
    bytes_.resize(std::max(bytes_.size(), offset + content.size()));
    std::copy(content.begin(), content.end(), &bytes_[offset]);
  }

  template <typename Integer>
  void put(size_t offset, std::type_identity_t<Integer> value) {
    put(offset, object_bytes(value));
  }

  template <typename... Integers>
  void append(Integers... values) {
    (put(bytes_.size(), object_bytes(values)), ...);
  }

  void put_port_address(size_t offset, uint16_t port) {
    constexpr uint32_t kOneByteOfIoSpace = 0x01000801;
    put<uint32_t>(offset, kOneByteOfIoSpace);
    put<uint64_t>(offset + 4, port);
  }

  // Makes the bytes so far add up to zero.
  void put_checksum(size_t offset) { bytes_[offset] -= std::accumulate(bytes_.begin(), bytes_.end(), 0); }

  [[nodiscard]] Bytes bytes() const { return bytes_; }

 private:
  std::vector<uint8_t> bytes_;
};

Table begin_table(std::string_view signature, uint8_t revision) {
  Table table;
  table.put(0, bytes_of(signature));
  table.put<uint8_t>(8, revision);
  table.put(10, bytes_of(kMaker));
  table.put(16, bytes_of(kMaker));
  table.put<uint32_t>(32, 1);
  return table;
}

Table finish(Table table) {
  table.put<uint32_t>(4, table.bytes().size());
  table.put_checksum(9);
  return table;
}

Table fixed_description(uint64_t dsdt_address) {
  constexpr uint16_t kNoVga = 1 << 2;
  constexpr uint16_t kNoCmosClock = 1 << 5;
  constexpr uint32_t kNoFixedButtons = 3 << 4;
  constexpr uint32_t kHasResetRegister = 1 << 10;
  constexpr uint32_t kHardwareReduced = 1 << 20;
  Table table = begin_table("FACP", 6);
  table.put<uint16_t>(109, kNoVga | kNoCmosClock);
  table.put<uint32_t>(112, kNoFixedButtons | kHasResetRegister | kHardwareReduced);
  table.put_port_address(116, layout::kResetPort);
  table.put<uint8_t>(128, layout::kResetValue);
  table.put<uint64_t>(140, dsdt_address);
  table.put_port_address(244, layout::kSleepPort);  // Control
  table.put_port_address(256, layout::kSleepPort);  // Status
  table.put<uint64_t>(268, 0);
  return finish(std::move(table));
}

Table interrupt_controllers(uint32_t cpus) {
  constexpr uint8_t kLocalApic = 0;
  constexpr uint8_t kIoApic = 1;
  constexpr uint32_t kEnabled = 1;
  Table table = begin_table("APIC", 5);
  table.append(uint32_t{layout::kLocalApic}, uint32_t{0});
  for (uint32_t cpu = 0; cpu < cpus; ++cpu) {
    table.append(kLocalApic, uint8_t{8}, static_cast<uint8_t>(cpu), static_cast<uint8_t>(cpu), kEnabled);
  }
  table.append(kIoApic, uint8_t{12}, uint16_t{0}, uint32_t{layout::kIoApic}, uint32_t{0});
  return finish(std::move(table));
}

Table root_pointer(uint64_t xsdt_address) {
  Table table;
  table.put(0, bytes_of(std::string_view("RSD PTR ")));
  table.put(9, bytes_of(kMaker));
  table.append(uint8_t{2}, uint32_t{0});
  table.put_checksum(8);
  table.append(uint32_t{36}, xsdt_address, uint32_t{0});
  table.put_checksum(32);
  return table;
}

}  // namespace

uint64_t write_acpi_tables(const GuestMemory& memory, uint32_t cpus) {
  constexpr uint64_t kAlignment = 64;
  uint64_t next = layout::kAcpiTables;
  const auto place = [&](Bytes table) {
    memory.write(next, table);
    return std::exchange(next, next + (table.size() / kAlignment + 1) * kAlignment);
  };
  const uint64_t dsdt = place(dsdt_aml_code);
  const uint64_t fadt = place(fixed_description(dsdt).bytes());
  const uint64_t madt = place(interrupt_controllers(cpus).bytes());
  Table list = begin_table("XSDT", 1);
  list.append(fadt, madt);
  return place(root_pointer(place(finish(std::move(list)).bytes())).bytes());
}

}  // namespace ramet::vmm
