// What systemd does for a spec's service, for an OCI image. api/specs/image_steps.sh writes and reads its
// files.
#pragma once

#include <string>

namespace ramet::guest {

// Runs the service until it succeeds or this process gets SIGTERM, and again a second after each failure.
void supervise_service(const std::string& name);

}  // namespace ramet::guest
