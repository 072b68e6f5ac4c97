// A node with a user's settings in a home of its own, which listens nowhere, joins no cluster, and leaves
// nothing behind.
#pragma once

#include <string>
#include <vector>

#include "ramet/storage/layers/file.h"

namespace ramet::cli {

class ScratchNode {
 public:
  using Words = std::vector<std::string>;

  // Makes the home inside `parent`. Without a `config_file`, the node has the default settings.
  ScratchNode(const fs::path& parent, fs::path config_file, const std::string& cpu);
  ScratchNode(const ScratchNode&) = delete;
  ~ScratchNode();

  // The end of the node's log.
  [[nodiscard]] std::string last_log_lines() const;

  // Starts the node, and returns the kind of its host. Its progress goes to the standard error.
  [[nodiscard]] std::string up() const;

  // Runs a command of `ramet` on it, and returns its output. It throws what the command says if that fails.
  std::string ramet(Words arguments) const;

 private:
  void end_vms_and_node() const;
  std::string run(Words arguments, int errors) const;

  fs::path home_;
  fs::path config_file_;
};

}  // namespace ramet::cli
