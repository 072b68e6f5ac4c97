#include "ramet/actors/host/run_directory.h"

#include <algorithm>

#include "ramet/schema/error.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet {
namespace {

constexpr const char* kSocket = ".sock";
constexpr const char* kConsole = ".console";
constexpr const char* kLastWords = ".exit";

}  // namespace

RunDirectory::RunDirectory(fs::path directory) : directory_(std::move(directory)) {
  fs::create_directories(directory_);
}

RunDirectory::Endpoints RunDirectory::prepare(const VmId& vm) const {
  // A new file, in case the last VMM of this VM has yet to die.
  fs::remove(path_of(vm, kLastWords));
  // Connecting first means that a VMM whose node dies at once sees a connection close, and ends.
  return {listen_on(path_of(vm, kSocket)), File::open(path_of(vm, kConsole), O_RDWR | O_CREAT),
          File::open(path_of(vm, kLastWords), O_WRONLY | O_CREAT), connect(vm)};
}

File RunDirectory::connect(const VmId& vm) const {
  return connect_to(path_of(vm, kSocket));
}

Message<msg::Exited> RunDirectory::read_exit(const VmId& vm) const {
  const std::string words = fs::exists(path_of(vm, kLastWords)) ? read_file(path_of(vm, kLastWords)) : "";
  return Message<msg::Exited>::build([&](auto exited) {
    if (words == view(control::POWERED_OFF.get())) {
      exited.setPoweredOff();
    } else if (words.empty()) {
      exited.setFailure("the VMM was killed: by SIGKILL, for lack of memory, or with its host");
    } else {
      exited.setFailure(printable(words));
    }
  });
}

RunDirectory::ConsolePart RunDirectory::read_console(const VmId& vm, uint64_t offset) const {
  if (!fs::exists(path_of(vm, kConsole))) {
    return {};
  }
  const File file = File::open(path_of(vm, kConsole));
  const uint64_t size = file.size();
  const uint64_t start = std::clamp(offset, size - std::min(size, control::CONSOLE_BYTES), size);
  ConsolePart part{std::vector<uint8_t>(size - start), size};
  file.read_at(start, part.data);
  return part;
}

fs::path RunDirectory::console_path(const VmId& vm) const {
  return path_of(vm, kConsole);
}

void RunDirectory::remove_endpoints(const VmId& vm) const {
  fs::remove(path_of(vm, kSocket));
  fs::remove(path_of(vm, kLastWords));
}

void RunDirectory::remove_console(const VmId& vm) const {
  fs::remove(path_of(vm, kConsole));
}

void RunDirectory::for_each_vm(const std::function<void(const VmId&, bool)>& visit) const {
  for (const auto& entry : fs::directory_iterator(directory_)) {
    if (const std::string name = entry.path().stem(); is_id(VmKind::kPrefix, name)) {
      visit(VmId(name), entry.path().extension() != kConsole);
    }
  }
}

}  // namespace ramet
