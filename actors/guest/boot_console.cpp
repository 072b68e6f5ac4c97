#include "ramet/actors/guest/boot_console.h"

#include <regex>

#include "ramet/schema/error.h"

namespace ramet {
namespace {

constexpr auto kPollInterval = 100 * kj::MILLISECONDS;
constexpr size_t kTailBytes = 4096;
constexpr size_t kTailLines = 20;

// What the kernel and systemd print when they give up, and what that means.
constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kLastWords = {{
    {"Kernel panic - not syncing", "its kernel has panicked"},
    {"Freezing execution", "systemd has given up"},
    {"You are in emergency mode", "systemd is in emergency mode"},
}};
constexpr uint64_t kLongestLastWords = 32;

}  // namespace

std::string console_tail(const RunDirectory& run, const VmId& vm, uint64_t offset) {
  // Control sequences, the strings that end in BEL or ST, and carriage returns.
  static const std::regex escapes(
      R"(\x1b(\[[ -?]{0,40}[@-~]|[\]P][^\x07\x1b\n]{0,200}(\x07|\x1b\\)|[ -~])|\r)");
  const auto console = run.read_console(vm, offset);
  const std::string end(view(Bytes(console.data).last(std::min(console.data.size(), kTailBytes))));
  std::istringstream plain(std::regex_replace(end, escapes, ""));
  std::vector<std::string> lines;
  for (std::string line; std::getline(plain, line);) {
    if (!line.empty()) {
      lines.push_back("  " + printable(line));
    }
  }
  std::string tail;
  for (const std::string& line : std::span(lines).last(std::min(lines.size(), kTailLines))) {
    tail += concat(tail.empty() ? kConsoleHeading : "\n", line);
  }
  return tail;
}

kj::Promise<void> fail_if_boot_is_lost(kj::Timer& timer, const RunDirectory& run, const VmId& vm,
                                       uint64_t offset) {
  return timer.afterDelay(kPollInterval).then([&timer, &run, vm, offset] {
    const auto part = run.read_console(vm, offset);
    for (const auto& [words, meaning] : kLastWords) {
      if (view(part.data).find(words) != std::string_view::npos) {
        fail(ErrorCode::GUEST_FAILED, "the guest can't boot: ", meaning);
      }
    }
    // The words may be cut in two.
    const uint64_t next = part.next_offset - std::min<uint64_t>(part.data.size(), kLongestLastWords);
    return fail_if_boot_is_lost(timer, run, vm, next);
  });
}

void log_lines(spdlog::logger& log, const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    log.error("{}", line);
  }
}

}  // namespace ramet
