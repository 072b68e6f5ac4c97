// Packs and unpacks the stores in tests/fixtures.
#pragma once

#include "ramet/tests/testing.h"

namespace ramet::testing {

// Writes NAME.tar.zst in the working directory.
inline void pack_fixture(const std::string& name, const fs::path& directory, const Words& entries) {
  Words argv = {"tar",       "--zstd",    "--create",          "--file",      name + ".tar.zst",
                "--owner=0", "--group=0", "--exclude=RESERVE", "--directory", directory};
  argv.insert(argv.end(), entries.begin(), entries.end());
  std::ignore = Program{argv}.run();
}

inline void unpack_fixture(const std::string& name, const fs::path& directory) {
  std::ignore = Program{
      {"tar", "--zstd", "--extract", "--file", concat(RAMET_SOURCE_DIR "/tests/fixtures/", name, ".tar.zst"),
       "--no-same-owner", "--directory",
       directory}}.run();
}

}  // namespace ramet::testing
