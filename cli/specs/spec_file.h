// Reads a spec from its TOML file.
#pragma once

#include "ramet/schema/api.capnp.h"
#include "ramet/schema/size.h"
#include "ramet/storage/layers/file.h"

namespace ramet::cli {

// Leaves room for the call around it.
constexpr uint64_t kMaxSpecBytes = api::MAX_MESSAGE_BYTES - 64 * kKiB;

// A VM as a TOML file describes it. examples/specs shows each key.
struct SpecFile {
  Message<api::VmSpec> spec;
  std::vector<std::string> secret_names;  // Their values are not in the file.
};

// "-" is the standard input. A mistake is named with its line. What a value means is for the node to judge.
SpecFile read_spec_file(const fs::path& file);

}  // namespace ramet::cli
