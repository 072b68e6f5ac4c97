// Keeps chains short, and frees the pages that later layers have replaced or trimmed.
#pragma once

#include <stop_token>

#include "ramet/storage/catalog/chain.h"

namespace ramet::storage {

// A deeper chain is merged even where its layers are shared, which costs space.
constexpr size_t kMaxChainDepth = 32;

// Adds what LayerStack::copy_out() gave to a new layer.
void append_copied(Layer& output, uint32_t first_page, uint32_t page_count, Bytes pages);

// Writes what the layers hold together to a new layer, and seals it.
void write_merged(const LayerStack& layers, Layer output, const std::stop_token& stop = {});

// Throws unless there is room for a new file of so many bytes. The room is kept until the result is dropped.
using SpaceClaimer = std::function<std::shared_ptr<void>(uint64_t bytes)>;

// Makes one merge near this layer, if any is worth its cost. Returns the layer that has replaced others.
std::optional<LayerRecord> merge_near(Catalog& catalog, const LayerId& id, const SpaceClaimer& claim_space,
                                      const std::stop_token& stop = {});

}  // namespace ramet::storage
