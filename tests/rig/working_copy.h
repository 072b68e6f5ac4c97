// A repository on this host, driven by stock git with none of the user's configuration.
#pragma once

#include "ramet/tests/rig/test_node.h"

namespace ramet::testing {

class WorkingCopy {
 public:
  WorkingCopy();

  [[nodiscard]] const fs::path& path() const { return directory_.path(); }
  [[nodiscard]] Words command(const Words& arguments) const;
  [[nodiscard]] Result run(const Words& arguments) const { return Background(command(arguments)).wait(); }

  // Throws if git fails. Returns its output, without the last line break.
  std::string git(const Words& arguments) const;

  // Returns the commit.
  std::string commit(const std::string& name, std::string_view content) const;

 private:
  TemporaryDirectory directory_;
};

// Makes a hosted repository whose branch main has `file` with this content. Returns a URL that may push to
// it.
std::string host_repository(const TestNode& node, const std::string& name, std::string_view content,
                            const Words& options = {});

}  // namespace ramet::testing
