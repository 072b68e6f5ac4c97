#include <csignal>

#include "firecracker.h"
#include "ramet/actors/host/system/program.h"
#include "ramet/node/host.h"

namespace ramet::testing {
namespace {

using Json = nlohmann::json;

constexpr const char* kProgram = "firecracker";

}  // namespace

bool Firecracker::is_installed() {
  try {
    return !Program{{kProgram, "--version"}}.run().empty();
  } catch (const kj::Exception&) {
    return false;
  }
}

Firecracker::Firecracker(kj::AsyncIoContext& io) {
  const fs::path socket = directory_ / "api";
  // It reads no socket as its serial port.
  Pipe input = make_pipe();
  Pipe output = make_pipe();
  pid_ = Program{{kProgram, "--api-sock", socket, "--level", "Off"},
                 input.read_end.get(),
                 output.write_end.get(),
                 STDERR_FILENO}
             .start();
  constexpr auto kOwned = kj::LowLevelAsyncIoProvider::TAKE_OWNERSHIP;
  keyboard_ = io.lowLevelProvider->wrapOutputFd(input.write_end.release(), kOwned);
  screen_ = io.lowLevelProvider->wrapInputFd(output.read_end.release(), kOwned);
  auto address =
      io.provider->getNetwork().parseAddress(concat("unix:", socket.native()).c_str()).wait(io.waitScope);
  eventually("Firecracker listened", [&] {
    return kj::runCatchingExceptions([&] { api_ = address->connect().wait(io.waitScope); }) == nullptr;
  });
  http_ = kj::newHttpClient(header_names_, *api_);
}

Firecracker::~Firecracker() noexcept(false) {
  ::kill(pid_, SIGKILL);
  wait_for_process(pid_);
}

Async<void> Firecracker::boot(uint64_t memory_bytes) {
  const std::string size = Json{{"vcpu_count", 1}, {"mem_size_mib", memory_bytes / kMiB}}.dump();
  const std::string kernel = Json{{"kernel_image_path", sibling_program("ramet-freestanding")}}.dump();
  const std::string start = Json{{"action_type", "InstanceStart"}}.dump();
  const std::string nothing;
  co_await call(kj::HttpMethod::PUT, "/machine-config", size);
  co_await call(kj::HttpMethod::PUT, "/boot-source", kernel);
  co_await call(kj::HttpMethod::PUT, "/actions", start);
  const std::string greeting = co_await ask(nothing);
  require_answer(greeting, "ready");
}

Async<void> Firecracker::save(fs::path directory) {
  const std::string pause = Json{{"state", "Paused"}}.dump();
  const std::string files =
      Json{{"snapshot_path", directory / "state"}, {"mem_file_path", directory / "ram"}}.dump();
  co_await call(kj::HttpMethod::PATCH, "/vm", pause);
  co_await call(kj::HttpMethod::PUT, "/snapshot/create", files);
}

Async<void> Firecracker::restore(const fs::path& directory) {
  return call(kj::HttpMethod::PUT, "/snapshot/load",
              Json{{"snapshot_path", directory / "state"},
                   {"mem_backend", {{"backend_type", "File"}, {"backend_path", directory / "ram"}}},
                   {"resume_vm", true}}
                  .dump());
}

Async<std::string> Firecracker::ask(std::string commands) {
  co_await keyboard_->write(commands.data(), commands.size());
  std::string line;
  for (char next = 0; next != '\n'; line += next) {
    co_await screen_->read(&next, 1);
  }
  co_return line;
}

Async<void> Firecracker::call(kj::HttpMethod method, const char* path, std::string body) {
  kj::HttpHeaders headers(header_names_);
  headers.set(kj::HttpHeaderId::CONTENT_TYPE, "application/json");
  auto request = http_->request(method, path, headers, body.size());
  co_await request.body->write(body.data(), body.size());
  request.body = nullptr;
  auto response = co_await kj::mv(request.response);
  const kj::String text = co_await response.body->readAllText();
  if (constexpr unsigned kNoContent = 204; response.statusCode != kNoContent) {
    fail(ErrorCode::INTERNAL, "Firecracker refuses ", path, ": ", text.cStr());
  }
}

}  // namespace ramet::testing
