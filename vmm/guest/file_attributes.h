// A file's extended attributes in the namespace "user.", by their names without that.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::guest {

// As many as the user may read, and as fit into `maxAttributesBytes`.
void describe_attributes(api::FileInfo::Builder info, const fs::path& path);

// Removes the others. `path` is for a message.
void replace_attributes(const File& file, const fs::path& path, capnp::List<api::Label>::Reader attributes);

}  // namespace ramet::guest
