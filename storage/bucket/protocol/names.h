// The name of every object in a bucket. No name but the marker's is ever given to other content, so a request
// that arrives late can leave a stray object, and can't replace a needed one.
#pragma once

#include <iomanip>

#include "ramet/schema/error.h"
#include "ramet/schema/id.h"

namespace ramet::storage {

// A node, as it writes to a bucket. One that was forgotten comes back under another name.
struct Writer {
  std::string era;
  std::string name;  // The node's id, an underscore, and random digits.

  auto operator<=>(const Writer&) const = default;

  [[nodiscard]] std::string node() const { return name.substr(0, name.find('_')); }
};

inline std::string new_writer_name(std::string_view node) {
  return concat(node, "_", random_hex(4));
}

namespace names {

constexpr const char* kLogs = "logs/";
inline std::string log(const Writer& writer) {
  return concat(kLogs, writer.era, "/", writer.name, "/");
}
inline std::string segment(const Writer& writer, uint64_t number) {  // records::Segment
  return concat(log(writer), std::setw(12), std::setfill('0'), number);
}

// The two steps of forgetting a writer. Both objects are sealed, and have no content.
constexpr const char* kForgotten = "forgotten/";
inline std::string fence(std::string_view writer) {
  return concat(kForgotten, writer, "/begun");
}
inline std::string tombstone(std::string_view writer) {
  return concat(kForgotten, writer, "/done");
}

constexpr const char* kData = "data/";
inline std::string blob(std::string_view id) {
  return concat(kData, id, "/");
}
inline std::string parts(std::string_view blob_id) {
  return blob(blob_id) + "part.";
}
inline std::string part(std::string_view blob_id, uint64_t index) {
  return concat(parts(blob_id), std::setw(6), std::setfill('0'), index);
}

// These two are empty objects. A mark's name goes on with ERA.WRITER.RANDOM, and a warning's with RANDOM.
inline std::string marks(std::string_view blob_id) {
  return blob(blob_id) + "hold.";
}
inline std::string warnings(std::string_view blob_id) {
  return blob(blob_id) + "doom.";
}

}  // namespace names
}  // namespace ramet::storage
