// Says when a page of a list is full, by its entries or by its bytes. Every page then fits into a message.
#pragma once

#include "ramet/schema/api.capnp.h"

namespace ramet {

class PageBudget {
 public:
  explicit PageBudget(size_t limit) : limit_(limit) {}

  [[nodiscard]] bool is_spent() const { return count_ >= limit_ || bytes_ >= api::MAX_PAGE_BYTES; }

  void add_bytes(size_t entry_bytes) {
    ++count_;
    bytes_ += entry_bytes;
  }

  template <typename Reader>
  void add(Reader entry) {
    add_bytes(entry.totalSize().wordCount * sizeof(capnp::word));
  }

 private:
  size_t limit_;
  size_t count_ = 0;
  size_t bytes_ = 0;
};

}  // namespace ramet
