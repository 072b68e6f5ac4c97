#include "ramet/vmm/boot/kernel.h"

#include <elf.h>
#include <sys/mman.h>
#include <zstd.h>

#include "ramet/schema/error.h"
#include "ramet/vmm/layout.h"

namespace ramet::vmm {
namespace {

constexpr uint64_t kMaxUnpackedBytes = 512 * kMiB;

[[noreturn]] void refuse(std::string_view why) {
  fail(ErrorCode::INVALID_ARGUMENT, "cannot boot the kernel: ", why);
}

Bytes part(Bytes image, uint64_t offset, uint64_t size) {
  if (offset > image.size() || size > image.size() - offset) {
    refuse("the file is cut short, or is no kernel");
  }
  return image.subspan(offset, size);
}

template <typename Value>
Value field(Bytes image, uint64_t offset) {
  Value value;
  std::memcpy(&value, part(image, offset, sizeof value).data(), sizeof value);
  return value;
}

// Offsets are those of Linux's x86 boot protocol.
Mapping unpack_bzimage(Bytes image) {
  constexpr uint64_t kSectorBytes = 512;
  if (view(part(image, 0x202, 4)) != "HdrS") {
    refuse("it is neither an ELF file nor a bzImage");
  }
  const uint64_t setup_bytes = (field<uint8_t>(image, 0x1f1) + 1) * kSectorBytes;
  const Bytes payload =
      part(image, setup_bytes + field<uint32_t>(image, 0x248), field<uint32_t>(image, 0x24c));
  if (field<uint32_t>(payload, 0) != ZSTD_MAGICNUMBER) {
    refuse("the bzImage is not packed with zstd; give its vmlinux instead");
  }
  const Bytes packed = payload.first(payload.size() - sizeof(uint32_t));
  const auto size = field<uint32_t>(payload, packed.size());
  if (size == 0 || size > kMaxUnpackedBytes) {
    refuse(concat("it claims to unpack to ", format_bytes(size)));
  }
  Mapping unpacked(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  const size_t result = ZSTD_decompress(unpacked.bytes().data(), size, packed.data(), packed.size());
  if (ZSTD_isError(result) != 0) {
    refuse(concat("it doesn't unpack: ", ZSTD_getErrorName(result)));
  }
  return unpacked;
}

uint32_t find_pvh_entry(Bytes notes) {
  constexpr uint32_t kPhys32Entry = 18;
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  for (uint64_t offset = 0; offset < notes.size();) {
    const auto note = field<Elf64_Nhdr>(notes, offset);
    const uint64_t name = offset + sizeof note;
    const uint64_t value = name + padded(note.n_namesz);
    if (note.n_type == kPhys32Entry && view(part(notes, name, note.n_namesz)).starts_with("Xen")) {
      return field<uint32_t>(notes, value);
    }
    offset = value + padded(note.n_descsz);
  }
  return 0;
}

LoadedKernel load_elf(const GuestMemory& memory, Bytes image) {
  const auto header = field<Elf64_Ehdr>(image, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    refuse("it is not for x86-64");
  }
  LoadedKernel kernel;
  for (uint64_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = field<Elf64_Phdr>(image, header.e_phoff + index * sizeof(Elf64_Phdr));
    const Bytes content = part(image, segment.p_offset, segment.p_filesz);
    if (segment.p_type == PT_NOTE && kernel.entry_point == 0) {
      kernel.entry_point = find_pvh_entry(content);
    } else if (segment.p_type == PT_LOAD && segment.p_memsz > 0) {
      if (segment.p_paddr < layout::kExtendedMemory || segment.p_filesz > segment.p_memsz) {
        refuse("one of its segments is malformed, or lies below 1 MiB");
      }
      const MutableBytes target = memory.at(segment.p_paddr, segment.p_memsz);
      std::fill(std::copy(content.begin(), content.end(), target.begin()), target.end(), 0);
      kernel.end_address = std::max(kernel.end_address, segment.p_paddr + segment.p_memsz);
    }
  }
  if (kernel.entry_point == 0) {
    refuse("it has no PVH entry point; build it with CONFIG_PVH");
  }
  return kernel;
}

}  // namespace

LoadedKernel load_kernel(const GuestMemory& memory, Bytes image) {
  if (view(image).starts_with(ELFMAG)) {
    return load_elf(memory, image);
  }
  return load_elf(memory, unpack_bzimage(image).bytes());
}

}  // namespace ramet::vmm
