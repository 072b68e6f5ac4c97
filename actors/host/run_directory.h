// Each VM's control socket, console log and last words. A new node finds its VMMs here.
#pragma once

#include <functional>

#include "ramet/schema/id.h"
#include "ramet/schema/messages.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet {

class RunDirectory {
 public:
  // What a VMM needs for a start, and the node's end of its socket.
  struct Endpoints {
    File listener;
    File console;
    File last_words;
    File connection;
  };

  struct ConsolePart {
    std::vector<uint8_t> data;
    uint64_t next_offset = 0;
  };

  explicit RunDirectory(fs::path directory);

  [[nodiscard]] Endpoints prepare(const VmId& vm) const;

  // Gives no descriptor if the VM has no VMM.
  [[nodiscard]] File connect(const VmId& vm) const;

  // Why the VMM has ended.
  [[nodiscard]] Message<msg::Exited> read_exit(const VmId& vm) const;

  [[nodiscard]] ConsolePart read_console(const VmId& vm, uint64_t offset) const;

  [[nodiscard]] fs::path console_path(const VmId& vm) const;
  void remove_endpoints(const VmId& vm) const;
  void remove_console(const VmId& vm) const;
  void for_each_vm(const std::function<void(const VmId&, bool has_endpoints)>& visit) const;

 private:
  [[nodiscard]] fs::path path_of(const VmId& vm, const char* extension) const {
    return directory_ / (vm.str() + extension);
  }

  fs::path directory_;
};

}  // namespace ramet
