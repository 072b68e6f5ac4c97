// Answers `Files.list`. It keeps the rest of a directory's sorted names for the next page, so that the
// directory is read only once.
#pragma once

#include <sys/stat.h>

#include <list>

#include "ramet/schema/api.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::guest {

void describe_file(api::FileInfo::Builder info, const fs::path& path, const struct stat& status);

class DirectoryPages {
 public:
  void answer(api::Files::ListParams::Reader params, api::Files::ListResults::Builder results);

 private:
  static constexpr size_t kMaxUnfinished = 16;

  struct Listing {
    fs::path directory;
    std::string cursor;
    std::vector<std::string> names;  // Those after the cursor. The next one is last.
  };

  Listing take_listing(const fs::path& directory, const std::string& cursor);

  std::list<Listing> unfinished_;  // The oldest first.
};

}  // namespace ramet::guest
