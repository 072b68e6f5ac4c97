// A Firecracker process, with its API and its guest's serial port.
#pragma once

#include <kj/compat/http.h>

#include "ramet/schema/rpc/async.h"
#include "report.h"

namespace ramet::testing {

class Firecracker {
 public:
  static bool is_installed();

  // Returns when its API is connected.
  explicit Firecracker(kj::AsyncIoContext& io);
  Firecracker(const Firecracker&) = delete;
  ~Firecracker() noexcept(false);

  // The freestanding guest, until it is ready.
  Async<void> boot(uint64_t memory_bytes);

  Async<void> save(fs::path directory);
  Async<void> restore(const fs::path& directory);

  // Yields the guest's next line.
  Async<std::string> ask(std::string commands);

 private:
  Async<void> call(kj::HttpMethod method, const char* path, std::string body);

  TemporaryDirectory directory_;
  pid_t pid_ = 0;
  kj::Own<kj::AsyncOutputStream> keyboard_;
  kj::Own<kj::AsyncInputStream> screen_;
  kj::Own<kj::AsyncIoStream> api_;
  kj::HttpHeaderTable header_names_;
  kj::Own<kj::HttpClient> http_;
};

}  // namespace ramet::testing
