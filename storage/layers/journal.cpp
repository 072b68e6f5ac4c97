#include "ramet/storage/layers/journal.h"

#include <array>

#include "ramet/storage/layers/layer.h"

namespace ramet::storage {
namespace {

struct Entry {
  uint32_t first_page = 0;
  uint32_t page_count = 0;
  uint32_t first_slot = 0;
  uint32_t check = 0;
};

// Never zero, which is what unwritten space holds.
uint32_t check_of(const Entry& entry, uint64_t offset) {
  const std::array<uint64_t, 4> fields = {entry.first_page, entry.page_count, entry.first_slot, offset};
  return static_cast<uint32_t>(checksum(object_bytes(fields))) | 1;
}

bool is_last_in_page(uint64_t offset) {
  return (offset + sizeof(Entry)) % kPageBytes == 0;
}

}  // namespace

uint32_t Journal::replay(const File& file, const ExtentMap::Visitor& visitor) {
  return walk(file, visitor) / kPageBytes;
}

bool Journal::is_whole(const File& file) const {
  return walk(file, [](const Extent& /*extent*/) {}) >= offset_;
}

uint64_t Journal::walk(const File& file, const ExtentMap::Visitor& visitor) {
  const uint64_t size = file.size();
  uint64_t offset = kFirstOffset;
  while (offset + sizeof(Entry) <= size) {
    Entry entry;
    file.read_at(offset, writable_object_bytes(entry));
    if (entry.check != check_of(entry, offset)) {
      break;
    }
    if (!is_last_in_page(offset)) {
      visitor({entry.first_page, entry.page_count, entry.first_slot});
      offset += sizeof entry;
    } else if (const uint64_t next = Layer::offset_of(entry.first_slot); next > offset && next < size) {
      offset = next;

    } else {
      break;
    }
  }
  return offset;
}

void Journal::append(const File& file, const ExtentMap& extents, const std::function<uint32_t()>& take_slot) {
  std::vector<Entry> unwritten;  // They lie in one page, from offset_ on.
  const auto end = [&] { return offset_ + unwritten.size() * sizeof(Entry); };
  const auto add = [&](Entry entry) {
    entry.check = check_of(entry, end());
    unwritten.push_back(entry);
  };
  const auto write_and_go_to = [&](uint64_t next) {
    file.write_at(offset_, {reinterpret_cast<const uint8_t*>(unwritten.data()), end() - offset_});
    unwritten.clear();
    offset_ = next;
  };

  extents.for_each([&](const Extent& extent) {
    if (is_last_in_page(end())) {
      const uint32_t slot = take_slot();
      // A write that ran out of space may have left bytes there.
      file.write_at(Layer::offset_of(slot), std::array<uint8_t, kPageBytes>{});
      add({0, 0, slot});
      write_and_go_to(Layer::offset_of(slot));
    }
    add({extent.first_page, extent.page_count, extent.first_slot});
  });
  write_and_go_to(end());
}

}  // namespace ramet::storage
