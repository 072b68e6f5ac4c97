// The ids of VMs, snapshots and the rest, each kind with a type of its own.
#pragma once

#include <capnp/blob.h>

#include <compare>
#include <ctime>
#include <ostream>
#include <string>
#include <string_view>

#include "ramet/schema/message.h"

namespace ramet {

void fill_random(MutableBytes bytes);
std::string random_hex(size_t byte_count);

// "<prefix>-" and 18 characters, which sort by the millisecond of their making.
std::string generate_id(std::string_view prefix);

bool is_id(std::string_view prefix, std::string_view text);

// Whether it also has the length that generate_id() gives. "repo-v2" is more likely somebody's name.
bool is_whole_id(std::string_view prefix, std::string_view text);

// Throws `notFound` unless the text could be an id with this prefix. Ids become file names and keys.
void require_id(std::string_view prefix, std::string_view noun, std::string_view text);

template <typename Kind>
class Id {
 public:
  explicit Id(std::string_view text) : text_(text) { require_id(Kind::kPrefix, Kind::kNoun, text); }
  explicit Id(const std::string& text) : Id(std::string_view(text)) {}
  explicit Id(capnp::Text::Reader text) : Id(view(text)) {}

  static Id generate() { return Id(generate_id(Kind::kPrefix)); }

  [[nodiscard]] const std::string& str() const { return text_; }
  [[nodiscard]] const char* c_str() const { return text_.c_str(); }

  auto operator<=>(const Id&) const = default;
  friend std::ostream& operator<<(std::ostream& stream, const Id& id) { return stream << id.text_; }

 private:
  std::string text_;
};

struct VmKind {
  static constexpr std::string_view kPrefix = "vm";
  static constexpr std::string_view kNoun = "VM";
};
struct TreeKind {
  static constexpr std::string_view kPrefix = "tree";
  static constexpr std::string_view kNoun = "fork tree";
};
struct SnapshotKind {
  static constexpr std::string_view kPrefix = "snap";
  static constexpr std::string_view kNoun = "snapshot";
};
struct LayerKind {
  static constexpr std::string_view kPrefix = "layer";
  static constexpr std::string_view kNoun = "layer";
};
struct FileKind {
  static constexpr std::string_view kPrefix = "file";
  static constexpr std::string_view kNoun = "stored file";
};
struct CommandKind {
  static constexpr std::string_view kPrefix = "cmd";
  static constexpr std::string_view kNoun = "command";
};
struct RepositoryKind {
  static constexpr std::string_view kPrefix = "repo";
  static constexpr std::string_view kNoun = "repository";
};
struct TokenKind {
  static constexpr std::string_view kPrefix = "tok";
  static constexpr std::string_view kNoun = "token";
};

// A file's bytes in the bucket.
constexpr std::string_view kBlobPrefix = "blob";

using VmId = Id<VmKind>;
using TreeId = Id<TreeKind>;
using SnapshotId = Id<SnapshotKind>;
using LayerId = Id<LayerKind>;
using CommandId = Id<CommandKind>;
using RepositoryId = Id<RepositoryKind>;
using TokenId = Id<TokenKind>;
using FileId = Id<FileKind>;  // A layer's file, a kernel or an initramfs.

constexpr std::string_view kDefaultTenant = "default";

// The wall clock, as records and the API give it.
int64_t unix_nanos_now();
timespec to_timespec(int64_t unix_nanos);

}  // namespace ramet
