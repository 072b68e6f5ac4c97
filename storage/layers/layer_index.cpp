#include "ramet/storage/layers/layer_index.h"

#include <kj/debug.h>

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/layers/layer.h"

namespace ramet::storage {
namespace {

constexpr uint64_t kBlockExtents = 256;

// How the message lies in the file: its table of segments, three pointers, and then the list.
constexpr uint64_t kListOffset = 32;
struct StoredExtent {
  uint32_t first_page;
  uint32_t page_count;
  uint32_t first_slot;
  uint32_t unused;
};

uint64_t offset_of_extent(uint64_t position) {
  return kListOffset + position * sizeof(StoredExtent);
}

Message<records::LayerIndex> to_message(const ExtentMap& extents) {
  return Message<records::LayerIndex>::build([&](auto root) {
    auto list = root.initExtents(extents.size());
    unsigned position = 0;
    extents.for_each([&](const Extent& extent) {
      auto stored = list[position++];
      stored.setFirstPage(extent.first_page);
      stored.setPageCount(extent.page_count);
      stored.setFirstSlot(extent.first_slot);
    });
  });
}

}  // namespace

void require_possible(const Extent& extent, uint32_t slot_count, const std::string& layer) {
  const bool in_file = extent.is_zero() || uint64_t{extent.first_slot} + extent.page_count <= slot_count;
  if (!in_file || extent.page_count == 0 || extent.end_page() > kMaxPages) {
    fail(ErrorCode::CORRUPT, "the index of layer ", layer, " is impossible at page ", extent.first_page);
  }
}

LayerIndex::Summary LayerIndex::write(const File& file, uint64_t offset, const ExtentMap& extents) {
  const auto message = to_message(extents);
  std::vector<uint8_t> bytes(message.bytes().begin(), message.bytes().end());
  Summary summary;
  if (const auto list = message->getExtents(); list.size() > kBlockExtents) {
    KJ_ASSERT(bytes.size() == offset_of_extent(list.size()));
    std::vector<Block> blocks;
    for (uint64_t first = 0; first < list.size(); first += kBlockExtents) {
      const uint64_t count = std::min(kBlockExtents, list.size() - first);
      const auto last = list[first + count - 1];
      blocks.push_back(
          {list[first].getFirstPage(), last.getFirstPage() + last.getPageCount(),
           checksum(Bytes(bytes).subspan(offset_of_extent(first), count * sizeof(StoredExtent)))});
    }
    const Bytes directory = writable_array_bytes(std::span(blocks));
    bytes.insert(bytes.end(), directory.begin(), directory.end());
    summary.extent_count = list.size();
    summary.directory_checksum = checksum(directory);
  }
  // The first release knows no directory. It checks all the bytes, and ignores those after the message.
  summary.bytes = bytes.size();
  summary.checksum = checksum(bytes);
  file.write_at(offset, bytes);
  return summary;
}

LayerIndex::LayerIndex(std::string layer, const File& file, uint64_t offset, const Summary& summary,
                       uint32_t slot_count, ExtentMap& extents)
    : layer_(std::move(layer)),
      offset_(offset),
      extent_count_(summary.extent_count),
      slot_count_(slot_count) {
  if (extent_count_ == 0) {
    read_whole(file, summary, extents);
  } else {
    read_directory(file, summary);
  }
}

void LayerIndex::read_whole(const File& file, const Summary& summary, ExtentMap& extents) const {
  std::vector<uint8_t> bytes(summary.bytes);
  file.read_at(offset_, bytes);
  require_checksum(bytes, summary.checksum);
  const auto message = Message<records::LayerIndex>::parse(bytes);
  uint64_t previous_end = 0;
  for (const auto stored : message->getExtents()) {
    const Extent extent{stored.getFirstPage(), stored.getPageCount(), stored.getFirstSlot()};
    require_possible(extent, slot_count_, layer_);
    require_order(std::exchange(previous_end, extent.end_page()), extent.first_page);
    extents.assign(extent);
  }
}

void LayerIndex::read_directory(const File& file, const Summary& summary) {
  const uint64_t block_count = (extent_count_ + kBlockExtents - 1) / kBlockExtents;
  if (extent_count_ > kMaxPages ||
      offset_of_extent(extent_count_) + block_count * sizeof(Block) != summary.bytes) {
    fail(ErrorCode::CORRUPT, "the index of layer ", layer_, " doesn't have the size that its header gives");
  }
  blocks_.resize(block_count);
  is_read_.resize(block_count);
  file.read_at(offset_ + offset_of_extent(extent_count_), writable_array_bytes(std::span(blocks_)));
  require_checksum(writable_array_bytes(std::span(blocks_)), summary.directory_checksum);
  uint64_t previous_end = 0;
  for (const Block& block : blocks_) {
    require_order(std::exchange(previous_end, block.end_page), block.first_page);
    require_order(uint64_t{block.first_page} + 1, block.end_page);
  }
  require_order(previous_end, kMaxPages);
}

void LayerIndex::read(const File& file, uint64_t first_page, uint64_t page_count, ExtentMap& extents) {
  for (size_t index = std::ranges::upper_bound(blocks_, first_page, {}, &Block::end_page) - blocks_.begin();
       index < blocks_.size() && blocks_[index].first_page < first_page + page_count; ++index) {
    if (!is_read_[index]) {
      read_block(file, index, extents);
      is_read_[index] = true;
    }
  }
}

void LayerIndex::read_block(const File& file, size_t index, ExtentMap& extents) const {
  std::vector<StoredExtent> block(std::min(kBlockExtents, extent_count_ - index * kBlockExtents));
  file.read_at(offset_ + offset_of_extent(index * kBlockExtents), writable_array_bytes(std::span(block)));
  require_checksum(writable_array_bytes(std::span(block)), blocks_[index].checksum);
  uint64_t previous_end = blocks_[index].first_page;
  for (const StoredExtent& stored : block) {
    const Extent extent{stored.first_page, stored.page_count, stored.first_slot};
    require_possible(extent, slot_count_, layer_);
    require_order(std::exchange(previous_end, extent.end_page()), extent.first_page);
    require_order(previous_end, blocks_[index].end_page);
    extents.assign(extent);
  }
}

void LayerIndex::require_checksum(Bytes bytes, uint64_t expected) const {
  if (checksum(bytes) != expected) {
    fail(ErrorCode::CORRUPT, "the index of layer ", layer_, " fails its checksum");
  }
}

void LayerIndex::require_order(uint64_t earlier, uint64_t later) const {
  if (later < earlier) {
    fail(ErrorCode::CORRUPT, "the index of layer ", layer_, " is out of order at page ", later);
  }
}

}  // namespace ramet::storage
