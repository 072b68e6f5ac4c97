#pragma once

#include "ramet/actors/host/io_thread.h"
#include "ramet/cli/node_log.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet::cli {

// Serves the console and the metrics, each on its port if it has one. It has a thread of its own and is a
// client of its node like any other, so it can hold up no VM, and a page can do only what its token may.
class WebServer {
 public:
  WebServer(caf::actor_system& system, const Config& config, File console, File metrics, Log log);
  WebServer(const WebServer&) = delete;
  ~WebServer();

 private:
  class Sites;

  IoThread thread_;
  std::unique_ptr<Sites> sites_;
};

}  // namespace ramet::cli
