#include "ramet/vmm/memory_loader.h"

#include <sys/mman.h>

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/vmm/page_map.h"

namespace ramet::vmm {
namespace {

using storage::Extent;
using storage::ExtentMap;
using storage::Layer;
using storage::LayerStack;

// To load so many at once takes less time than a guest's first few waits.
constexpr size_t kFewExtents = 128;

// Each mapping slows down every later fork().
constexpr size_t kMaxMappingsAtOnce = 256;
constexpr size_t kMaxMappingsPerChunk = 4;
constexpr uint32_t kMinMappedPages = 8;

// Linux allows a process 65,530. Beyond this, a chunk is copied and so takes just one, and 64 GiB have
// 32,768.
constexpr size_t kMaxMappings = 24'000;

// Where later layers hide fewer pages of an extent, copying them over it is cheaper than mapping around them.
constexpr uint32_t kMinGapPages = 64;

// Memory that is, or will become, the guest's from a page on.
struct Place {
  uint64_t first_page;
  MutableBytes bytes;

  [[nodiscard]] uint64_t page_count() const { return bytes.size() / kPageBytes; }

  [[nodiscard]] MutableBytes of(const Extent& extent) const { return extent.within(bytes, first_page); }
};

struct Candidate {
  Extent extent;
  uint32_t visible_pages = 0;
};

void add_candidates(const LayerStack& layers, const Extent& whole, std::vector<Candidate>& candidates) {
  bool continues = false;
  for (const Extent& piece : layers.pieces(whole.first_page, whole.page_count)) {
    if (piece.layer != whole.layer) {
      continues &= piece.page_count < kMinGapPages;
      continue;
    }
    if (!std::exchange(continues, true)) {
      candidates.push_back({piece});
    }
    Candidate& last = candidates.back();
    last.extent.page_count = piece.end_page() - last.extent.first_page;
    last.visible_pages += piece.page_count;
  }
}

// The extents that spare the most copying, oldest layer first.
std::vector<Candidate> extents_to_map(const LayerStack& layers, const Place& place, size_t most) {
  std::vector<Extent> long_ones;
  for (uint32_t index = 0; index < layers.layers().size(); ++index) {
    layers.layers()[index].for_each_extent(place.first_page, place.page_count(), [&](Extent extent) {
      if (!extent.is_zero() && extent.page_count >= kMinMappedPages) {
        extent.layer = index;
        long_ones.push_back(extent);
      }
    });
  }
  std::vector<Candidate> best;
  for (const Extent& extent : long_ones) {
    add_candidates(layers, extent, best);
  }
  std::ranges::sort(best, std::greater(), &Candidate::visible_pages);
  best.resize(std::min(best.size(), most));
  std::ranges::sort(
      best, {}, [](const Candidate& each) { return std::pair(each.extent.layer, each.extent.first_page); });
  return best;
}

// Returns what shows where.
ExtentMap map_extents(const LayerStack& layers, const Place& place, size_t most) {
  ExtentMap mapped;
  for (const auto& [extent, visible_pages] : extents_to_map(layers, place, most)) {
    map_file(place.of(extent), layers.layers()[extent.layer].file(), Layer::offset_of(extent.first_slot));
    mapped.assign(extent);
  }
  return mapped;
}

// Copies in the pages for which no mapping shows the right content, and returns the mapped ones that are
// left.
std::vector<Extent> copy_the_rest(const LayerStack& layers, const Place& place, const ExtentMap& mapped) {
  std::vector<Extent> to_copy;
  std::vector<Extent> left;
  for (const Extent& wanted : layers.pieces(place.first_page, place.page_count())) {
    mapped.visit(wanted.first_page, wanted.page_count, [&](const Extent& there) {
      if (wanted.is_zero() ? !there.is_zero() : there.layer != wanted.layer) {
        to_copy.push_back(wanted.slice(there.first_page, there.end_page()));
      } else if (!there.is_zero()) {
        left.push_back(there);
      }
    });
  }
  layers.read_pieces(std::move(to_copy), place.first_page, place.bytes);
  return left;
}

// A copy is checked as it is read, but a mapping isn't.
void verify_pieces(const LayerStack& layers, const std::vector<Extent>& pieces) {
  constexpr uint32_t kStepPages = 16;
  std::vector<uint8_t> buffer(kStepPages * kPageBytes);
  for (const Extent& piece : pieces) {
    for (uint32_t done = 0; done < piece.page_count; done += kStepPages) {
      const uint32_t count = std::min(kStepPages, piece.page_count - done);
      layers.layers()[piece.layer].read(piece.first_slot + done,
                                        MutableBytes(buffer).first(count * kPageBytes));
    }
  }
}

bool has_few_extents(const LayerStack& layers) {
  return std::ranges::none_of(layers.layers(), &Layer::has_large_index) &&
         layers.extents().size() <= kFewExtents;
}

}  // namespace

MemoryLoader::MemoryLoader(GuestMemory& memory, LayerStack layers, Layers trust, Chunks timing)
    : layers_(std::move(layers)), trust_(trust) {
  for (const Layer& layer : layers_.layers()) {
    if (layer.end_page() * kPageBytes > memory.bytes().size()) {
      fail(ErrorCode::CORRUPT, "layer ", layer.name(), " reaches beyond the VM's memory");
    }
  }
  if (timing == Chunks::kAllNow || (trust == Layers::kVerified && has_few_extents(layers_))) {
    load_all(memory);
    layers_ = {};
    return;
  }
  waiting_.assign(memory.bytes().size() / kHugePageBytes, true);
  for (const Layer& layer : layers_.layers()) {
    keep_file(layer);
  }
}

void MemoryLoader::load_all(GuestMemory& memory) {
  const Place all{0, memory.bytes()};
  const ExtentMap mapped = map_extents(layers_, all, kMaxMappingsAtOnce);
  keep_private(memory.bytes());
  mapped.for_each([&](const Extent& extent) {
    memory.note_file(all.of(extent));
    keep_file(layers_.layers()[extent.layer]);
  });
  const std::vector<Extent> unchecked = copy_the_rest(layers_, all, mapped);
  if (trust_ == Layers::kUnverified) {
    verify_pieces(layers_, unchecked);
  }
}

// The chunk is put together elsewhere, since a vCPU must not see a mapping before the copies lie over it.
void MemoryLoader::load(GuestMemory& memory, size_t chunk) {
  if (!waiting_.at(chunk)) {
    return;
  }
  Mapping elsewhere(kHugePageBytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  const Place draft{chunk * kChunkPages, elsewhere.bytes()};
  const Place home{draft.first_page, memory.bytes().subspan(chunk * kHugePageBytes, kHugePageBytes)};
  const ExtentMap mapped = map_extents(layers_, draft, mappings_ < kMaxMappings ? kMaxMappingsPerChunk : 0);
  keep_private(draft.bytes);
  ::madvise(draft.bytes.data(), draft.bytes.size(), MADV_NOHUGEPAGE);
  const std::vector<Extent> unchecked = copy_the_rest(layers_, draft, mapped);
  if (trust_ == Layers::kUnverified) {
    verify_pieces(layers_, unchecked);
  }

  if (mapped.size() > 0) {
    memory.note_file(home.bytes);
  }
  elsewhere.release();
  mapped.visit(draft.first_page, kChunkPages, [&](const Extent& part) {
    memory.move_in(draft.of(part), home.of(part));
    ++mappings_;
  });
  waiting_[chunk] = false;
}

std::vector<Bytes> MemoryLoader::runs(const GuestMemory& memory, State state) const {
  std::vector<Bytes> found;
  bool continues = false;
  for (size_t chunk = 0; chunk < memory.bytes().size() / kHugePageBytes; ++chunk) {
    const bool matches = (!waiting_.empty() && waiting_[chunk]) == (state == State::kWaiting);
    if (std::exchange(continues, matches) && matches) {
      found.back() = {found.back().data(), found.back().size() + kHugePageBytes};
    } else if (matches) {
      found.emplace_back(memory.bytes().subspan(chunk * kHugePageBytes, kHugePageBytes));
    }
  }
  return found;
}

void MemoryLoader::verify_and_finish(GuestMemory& memory) {
  if (waiting_.empty()) {
    for (const auto& [name, file] : files_) {
      Layer::open(name, File::duplicate(file.get())).verify();
    }
    return;
  }
  // Damage to a page that a later layer hides does no harm.
  layers_.copy_out([](uint32_t /*first_page*/, uint32_t /*page_count*/, Bytes /*checked*/) {});
  trust_ = Layers::kVerified;
  for (size_t chunk = 0; chunk < waiting_.size(); ++chunk) {
    load(memory, chunk);
  }
}

void MemoryLoader::keep_file(const Layer& layer) {
  if (!files_.contains(layer.name())) {
    files_.emplace(layer.name(), File::duplicate(layer.file().get()));
  }
}

std::vector<int> MemoryLoader::descriptors() const {
  std::vector<int> all = layers_.descriptors();
  for (const auto& [name, file] : files_) {
    all.push_back(file.get());
  }
  return all;
}

}  // namespace ramet::vmm
