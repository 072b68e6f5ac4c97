// Serves the console and the metrics, each on its port if it has one. It has a thread of its own and is a
// client of its node like any other, so it can hold up no VM, and a page can do only what its token may.
#pragma once

#include "ramet/actors/core/io_thread.h"
#include "ramet/api/rpc/listening.h"

namespace caf {
class actor_system;
}  // namespace caf

namespace ramet::console {

class WebServer {
 public:
  using Log = std::shared_ptr<spdlog::logger>;

  struct Settings {
    fs::path home;
    std::string console_url;
    TcpSettings console;
  };

  WebServer(caf::actor_system& system, const Settings& settings, File console, File metrics, Log log);
  WebServer(const WebServer&) = delete;
  ~WebServer();

 private:
  class Sites;

  IoThread thread_;
  std::unique_ptr<Sites> sites_;
};

}  // namespace ramet::console
