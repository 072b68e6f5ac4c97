// A stand-in node with a web server in its VM.
#pragma once

#include "ramet/tests/access_cases.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {

constexpr const char* kWebServer = RAMET_SOURCE_DIR "/tests/rig/web_server.py";

// The stand-in's loopback is the host's.
struct Previewed : StandIn {
  explicit Previewed(const std::string& config = "", const char* address = "127.0.0.1")
      : StandIn(config), server({"python3", "-B", kWebServer, "0", address}) {
    eventually("the server listened", [&] { return server.output_so_far().ends_with('\n'); });
    port = lines_of(server.output_so_far()).at(0);
  }

  [[nodiscard]] std::string gateway_port() const {
    return lines_of(read_file(node.home() / "gateway.port")).at(0);
  }

  // Sends these bytes to the gateway, and returns all that comes back until it closes.
  [[nodiscard]] std::string converse(const std::string& bytes) const {
    return Background({"bash", "-c", "exec 3<> /dev/tcp/127.0.0.1/$0; cat >&3; cat <&3", gateway_port()},
                      bytes)
        .wait()
        .out;
  }

  Background server;
  std::string port;
};

}  // namespace ramet::testing
