// Opens streams to a guest's ports.
#pragma once

#include "ramet/actors/guest/agent_link.h"

namespace ramet {

// A stream to a port of a guest, as the API shows it.
struct GuestPort {
  static constexpr uint16_t kSsh = 0;

  api::ByteSink::Client input;
  api::PortStream::Client stream;
};

kj::Promise<GuestPort> open_guest_port(AgentLink& agent, uint16_t port, api::ByteSink::Client output);

}  // namespace ramet
