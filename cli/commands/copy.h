// The two directions of `ramet cp`.
#pragma once

#include <optional>

#include "ramet/api/client/client.h"
#include "ramet/schema/message.h"

namespace ramet::cli {

struct Copying {
  static constexpr unsigned kMaxDepth = 256;

  // For a device, a pipe or a socket. The rest is still copied.
  void skip(const fs::path& path);

  static void require_depth(unsigned depth, const fs::path& path);

  // Nothing if the path doesn't exist. Follows links.
  std::optional<Message<api::FileInfo>> find(const fs::path& path);

  Client& client;
  api::Files::Client files;
  bool has_skipped = false;
};

// Where the copy of `source` goes, if the user has named a folder that exists, or else a new name.
fs::path destination(const fs::path& source, const fs::path& target, bool target_is_folder,
                     bool source_is_folder);

// A `source` that is a link is followed. Those below it are kept.
void upload(Copying& copying, const fs::path& source, const fs::path& target);
void download(Copying& copying, const fs::path& source, const fs::path& target);

}  // namespace ramet::cli
