// An object store in memory, whose requests a test can hold up, fail or delay.
#pragma once

#include <map>

#include "ramet/schema/error.h"
#include "ramet/storage/bucket/objects/object_store.h"

namespace ramet::testing {

using Objects = std::map<std::string, std::string>;

class MemoryStore final : public storage::ObjectStore {
 public:
  // It gets each request's effect, and may have it now, later or never. If it throws, so does the request.
  using Gate = std::function<void(const std::function<void()>& effect, bool is_change)>;

  explicit MemoryStore(
      Objects& objects, Gate gate = [](const auto& effect, bool /*is_change*/) { effect(); })
      : objects_(objects), gate_(std::move(gate)) {}

  void put(const std::string& name, Bytes content) override {
    gate_([&objects = objects_, name, text = std::string(view(content))] { objects[name] = text; }, true);
  }

  void remove(const std::string& name) override {
    gate_([&objects = objects_, name] { objects.erase(name); }, true);
  }

  std::optional<std::string> get(const std::string& name) override {
    std::optional<std::string> content;
    gate_([&] { content = objects_.contains(name) ? std::optional(objects_.at(name)) : std::nullopt; },
          false);
    return content;
  }

  void list(const std::string& prefix, const Visitor& visit) override {
    std::vector<std::string> names;
    const auto read = [&] {
      for (auto each = objects_.lower_bound(prefix);
           each != objects_.end() && each->first.starts_with(prefix); ++each) {
        names.push_back(each->first);
      }
    };
    gate_(read, false);
    std::ranges::for_each(names, visit);
  }

 private:
  Objects& objects_;
  Gate gate_;
};

}  // namespace ramet::testing
