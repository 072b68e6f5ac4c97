// A VM's disk: a stack of sealed layers, and the one on top that takes its writes.
#pragma once

#include "ramet/schema/size.h"
#include "ramet/storage/layers/layer_stack.h"

namespace ramet::storage {

// What each running VM may still write once the host's disk is at its floor, which keeps this much for it. So
// a VM that writes little goes on while those that filled the disk are held.
constexpr uint64_t kGraceBytes = 8 * kMiB;

// A copy-on-write disk: layers that it shares and never changes, under one of its own. Any threads may read
// it while one writes, trims or flushes. Such a read may fail for a page that is being changed.
class Disk {
 public:
  Disk(uint64_t size_bytes, LayerStack shared, Layer top);

  [[nodiscard]] uint64_t size_bytes() const { return size_bytes_; }
  [[nodiscard]] const std::string& top_name() const { return stack_.layers().back().name(); }
  [[nodiscard]] const std::vector<Layer>& layers() const { return stack_.layers(); }  // Oldest first.
  [[nodiscard]] std::vector<int> descriptors() const { return stack_.descriptors(); }

  // It never shrinks. No other thread may use the disk meanwhile.
  void grow(uint64_t size_bytes) { size_bytes_ = std::max(size_bytes_, size_bytes); }

  // At any offset and length within the disk. Nothing else may write to `source` meanwhile.
  void read(uint64_t offset, MutableBytes target) const;
  void write(uint64_t offset, Bytes source);

  // Reads whole pages that the host has in memory, and is false for anything else.
  [[nodiscard]] bool read_if_cached(uint64_t offset, MutableBytes target) const;

  // Zeroes the whole pages in this range, and gives back their space.
  void trim(uint64_t offset, uint64_t size);

  // All that was written so far then survives a crash.
  void flush();

  // Shares all that was written so far, and sends later writes to `next`. Takes constant time and does no
  // I/O. If the top layer is still empty, it stays and `next` is dropped, so an idle disk gets no deeper.
  void cut(Layer next);

  // Makes every layer durable and final. The disk takes no more writes.
  void seal() { stack_.seal_and_sync(); }

  void replace_below(std::string_view name, LayerStack same) { stack_.replace_below(name, std::move(same)); }

  // Yields all that was written so far, for other disks to share.
  LayerStack into_shared() &&;

 private:
  void require_within(uint64_t offset, uint64_t size) const;

  uint64_t size_bytes_;
  LayerStack stack_;
};

// Turns a raw disk image into a sealed layer, without its zero blocks.
void import_disk_image(const File& image, Layer& layer);

}  // namespace ramet::storage
