#include "ramet/storage/catalog/merge.h"

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/storage/catalog/changes/snapshots.h"

namespace ramet::storage {
namespace {

// Copying this many pages is cheaper than keeping a layer for them.
constexpr uint64_t kFewPages = kMiB / kPageBytes;

// The bucket keeps the copies of a merged layer's parts, so a merge sends nothing. The layer is sent anew
// only if the copies are too many or too large for its size. A larger layer costs more to send, so it may
// have more.
constexpr uint64_t kBytesPerCopy = 256 * kKiB;
constexpr uint64_t kLeastCopiesAllowed = 32;
constexpr uint64_t kMostCopiesAllowed = 256;
constexpr uint64_t kMaxCopiesRatio = 3;

constexpr uint64_t kWritebackBytes = 16 * kMiB;

using Run = std::vector<LayerRecord>;  // Oldest first.

enum class Place { kDisk, kBoth, kBucket };

Place place_of(const LayerRecord& layer) {
  return is_dropped(*layer) ? Place::kBucket : layer->getCopies().size() > 0 ? Place::kBoth : Place::kDisk;
}

// A layer that is yet to be sent is not merged with one that was, or both would have to be sent.
Run in_the_same_place(const Run& run, const LayerId& member) {
  const auto own =
      std::ranges::find(run, member.str(), [](const auto& layer) { return view(layer->getId()); });
  if (own == run.end()) {
    return {};
  }
  const auto differs = [&](const LayerRecord& layer) { return place_of(layer) != place_of(*own); };
  return {std::find_if(std::reverse_iterator(own), run.rend(), differs).base(),
          std::find_if(own, run.end(), differs)};
}

std::vector<Message<records::Blob>> copies_of_merged(const Run& run, uint64_t file_bytes) {
  std::vector<Message<records::Blob>> copies;
  uint64_t bytes = 0;
  for (const LayerRecord& layer : run) {
    if (place_of(layer) == Place::kDisk) {
      return {};
    }
    for (const auto copy : layer->getCopies()) {
      bytes += copies.emplace_back(copy)->getSizeBytes();
    }
  }
  const uint64_t allowed = std::clamp(file_bytes / kBytesPerCopy, kLeastCopiesAllowed, kMostCopiesAllowed);
  return copies.size() > allowed || bytes > kMaxCopiesRatio * file_bytes ? decltype(copies)() : copies;
}

// The sealed layers around this one, of which nothing but the next needs any but the last.
Run unshared_run(const CatalogReader& catalog, const LayerId& member) {
  LayerId top = member;
  for (auto above = catalog.sole_child(top); above && catalog.layer(*above)->getSealed();
       above = catalog.sole_child(top)) {
    top = *above;
  }
  Run run = catalog.chain(top.str());
  const auto shared = std::find_if(run.rbegin() + 1, run.rend(), [&](const LayerRecord& layer) {
    return catalog.reference_count(view(layer->getId())) > 1;
  });
  run.erase(run.begin(), shared.base());
  return in_the_same_place(run, member);
}

// Of a chain that is too deep, the part that all its descendants share. The bottom layer is large, and stays.
Run overlong_run(const CatalogReader& catalog, const LayerId& top) {
  const Run chain = catalog.chain(top.str());
  return chain.size() > kMaxChainDepth ? Run(chain.begin() + 1, chain.begin() + kMaxChainDepth) : Run();
}

// How many of the top layers are worth merging. A layer joins those above it if it is mostly hidden by them,
// or at most twice their size. So sizes double downwards, and a page is copied only a few times in its life.
size_t worth_merging(const std::vector<Layer>& layers) {
  ExtentMap above;
  uint64_t pages_above = 0;
  size_t count = 0;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer, ++count) {
    uint64_t stored = 0;
    uint64_t visible = 0;
    layer->extents().for_each([&](const Extent& extent) {
      above.visit(extent.first_page, extent.is_zero() ? 0 : extent.page_count, [&](const Extent& piece) {
        stored += piece.page_count;
        visible += piece.layer == Extent::kNoLayer ? piece.page_count : 0;
      });
      above.assign({extent.first_page, extent.page_count});
    });
    if (count > 0 && visible > std::max({kFewPages, 2 * pages_above, stored / 2})) {
      break;
    }
    pages_above += visible;
  }
  return count;
}

// At most: some of the pages may be holes.
uint64_t merged_bytes(const LayerStack& layers) {
  uint64_t pages = 0;
  layers.extents().for_each([&](const Extent& extent) { pages += extent.is_zero() ? 0 : extent.page_count; });
  return pages * (kPageBytes + sizeof(uint64_t));
}

std::optional<LayerRecord> merge_run(Catalog& catalog, const Run& run, std::vector<Layer> layers,
                                     const SpaceClaimer& claim_space, const std::stop_token& stop) {
  LayerStack stack;

  for (Layer& layer : layers) {
    stack.push(std::move(layer));
  }
  bool top_hides_all = true;
  stack.extents().for_each([&](const Extent& extent) { top_hides_all &= extent.layer + 1 == run.size(); });

  const NewFile output(catalog);
  if (!top_hides_all) {
    const auto room = claim_space(merged_bytes(stack));
    write_merged(stack, Layer::create(output.id().str(), output.create()), stop);
    catalog.files().sync();
  }
  std::optional<LayerRecord> merge;
  catalog.commit(Durability::kSynced, [&](Transaction& transaction) {
    auto top = transaction.find_layer(LayerId(run.back()->getId()));
    if (!top || (*top)->getFile() != run.back()->getFile()) {
      return;
    }
    top = top->with([&](auto root) { root.setParent(run.front()->getParent()); });
    if (!top_hides_all) {
      const auto copies = copies_of_merged(run, catalog.files().open(output.id()).size());
      top = with_sealed_file(*top, catalog.files(), output.id()).with([&](auto root) {
        fill_structs(root.initCopies(copies.size()), copies);
      });
    }
    put_layer(transaction, *top);
    hint_merge(transaction, LayerId((*top)->getId()));
    if ((*top)->getVm().size() > 0) {
      transaction.notes.changed.emplace((*top)->getVm());
    }
    merge = top;
  });
  return merge;
}

}  // namespace

void append_copied(Layer& output, uint32_t first_page, uint32_t page_count, Bytes pages) {
  // A few zeros become a hole instead, which keeps their neighbours in one extent that can be mapped.
  if (pages.empty() || (page_count == LayerStack::kCopyPages && is_zero(pages))) {
    output.append_zeros(first_page, page_count);
  } else {
    output.append_sparse(first_page, pages);
  }
}

void write_merged(const LayerStack& layers, Layer output, const std::stop_token& stop) {
  uint64_t dirty_bytes = 0;
  layers.copy_out([&](uint32_t first_page, uint32_t page_count, Bytes pages) {
    if (stop.stop_requested()) {
      fail(ErrorCode::UNAVAILABLE, "the node is stopping");
    }
    append_copied(output, first_page, page_count, pages);
    // Otherwise the sync at the end would have it all to write, and the catalog's syncs would wait behind
    // that.
    if ((dirty_bytes += pages.size()) >= kWritebackBytes) {
      ::sync_file_range(output.file().get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      dirty_bytes = 0;
    }
  });
  output.seal_and_sync();
}

std::optional<LayerRecord> merge_near(Catalog& catalog, const LayerId& id, const SpaceClaimer& claim_space,
                                      const std::stop_token& stop) {
  for (const auto find_run : {unshared_run, overlong_run}) {
    Run run;
    std::vector<Layer> layers;
    {
      const Catalog::View now(catalog);
      if (const auto layer = now.find_layer(id); !layer || !(*layer)->getSealed()) {
        return std::nullopt;
      }
      run = find_run(now, id);
      if (std::ranges::count(run, Place::kBucket, place_of) > 0) {
        continue;
      }
      for (size_t index = 0; run.size() > 1 && index < run.size(); ++index) {
        layers.push_back(Layer::open(run[index]->getFile(), now.files().open(FileId(run[index]->getFile()))));
      }
    }
    for (; layers.size() > 1; layers.pop_back(), run.pop_back()) {
      if (const size_t count = worth_merging(layers); count > 1) {
        layers.erase(layers.begin(), layers.end() - static_cast<ptrdiff_t>(count));
        run.erase(run.begin(), run.end() - static_cast<ptrdiff_t>(count));
        return merge_run(catalog, run, std::move(layers), claim_space, stop);
      }
    }
  }
  return std::nullopt;
}

}  // namespace ramet::storage
