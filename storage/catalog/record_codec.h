// Turns records into the catalog's values, with their format's version, and back.
#pragma once

#include <optional>
#include <vector>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"
#include "ramet/schema/message.h"
#include "ramet/schema/records.capnp.h"
#include "ramet/storage/catalog/database.h"

namespace ramet::storage {

template <typename Record>
std::string encode(const Message<Record>& record) {
  return concat(view(object_bytes(records::FORMAT_VERSION)), view(record.bytes()));
}

inline std::string encode_reference(std::string_view target, std::string_view tenant = kDefaultTenant) {
  return encode(Message<records::Reference>::build([&](auto root) {
    root.setTarget(std::string(target));
    if (tenant != kDefaultTenant) {
      root.setTenant(std::string(tenant));
    }
  }));
}

template <typename Record>
Message<Record> decode(std::string_view key, std::string_view value) {
  uint32_t version = 0;
  value.copy(reinterpret_cast<char*>(&version), sizeof version);
  if (version != records::FORMAT_VERSION) {
    fail(ErrorCode::INCOMPATIBLE, "the catalog's record ", printable(key), " has format version ", version,
         ", and this release reads version ", records::FORMAT_VERSION);
  }
  try {
    return Message<Record>::parse(bytes_of(value.substr(sizeof version)));
  } catch (...) {
    fail(ErrorCode::CORRUPT, "the catalog's record ", printable(key),
         " is damaged: ", current_failure().message);
  }
}

template <typename Record>
std::optional<Message<Record>> find_record(const KeyValues& source, std::string_view key) {
  const auto value = source.get(key);
  return value ? std::optional(decode<Record>(key, *value)) : std::nullopt;
}

template <typename Record>
std::vector<Message<Record>> list_records(const KeyValues& source, std::string_view prefix,
                                          std::string_view after = "", size_t limit = SIZE_MAX) {
  std::vector<Message<Record>> found;
  source.scan(prefix, after, [&](std::string_view key, std::string_view value) {
    found.push_back(decode<Record>(key, value));
    return found.size() < limit;
  });
  return found;
}

}  // namespace ramet::storage
