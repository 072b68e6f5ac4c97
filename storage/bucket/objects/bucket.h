// An object store, seen through the operator's key. Any thread may use it.
#pragma once

#include <atomic>

#include "ramet/schema/error.h"
#include "ramet/storage/bucket/objects/key.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet::storage {

class Bucket {
 public:
  // A few connections hide a distant store's delay, and each takes two buffers of a part's size.
  static constexpr size_t kWidth = 8;

  Bucket(std::shared_ptr<ObjectStore> store, Key key, size_t width = kWidth)
      : store_(std::move(store)), key_(key), width_(width) {}

  void put(const std::string& name, Bytes content);
  void put_empty(const std::string& name) { store_->put(name, {}); }
  void remove(const std::string& name) { store_->remove(name); }

  // Both throw `corrupt` for an object that is damaged or swapped, and the second for a missing one too.
  [[nodiscard]] std::optional<std::string> find(const std::string& name);
  [[nodiscard]] std::string get(const std::string& name);

  template <typename Record>
  [[nodiscard]] std::optional<Message<Record>> find_record(const std::string& name) {
    const auto content = find(name);
    return content ? std::optional(Message<Record>::parse(bytes_of(std::string_view(*content))))
                   : std::nullopt;
  }

  void list(const std::string& prefix, const ObjectStore::Visitor& visit) { store_->list(prefix, visit); }
  [[nodiscard]] std::vector<std::string> names(const std::string& prefix);

  // Does a job for each number below `count`, several at once. After a failure it begins no more, and throws
  // that. Jobs in the background yield the CPU to guests.
  enum class Urgency { kAwaited, kBackground };
  void for_each(size_t count, const std::function<void(size_t)>& job,
                Urgency urgency = Urgency::kAwaited) const;

  [[nodiscard]] uint64_t sent_bytes() const { return sent_bytes_; }
  [[nodiscard]] uint64_t fetched_bytes() const { return fetched_bytes_; }

 private:
  std::shared_ptr<ObjectStore> store_;
  Key key_;
  size_t width_;
  std::atomic<uint64_t> sent_bytes_ = 0;
  std::atomic<uint64_t> fetched_bytes_ = 0;
};

[[noreturn]] void fail_as_missing_object(const std::string& name);

}  // namespace ramet::storage
