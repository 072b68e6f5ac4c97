// A stand-in node, with more ways to run its command line.
#pragma once

#include "ramet/node/host.h"
#include "ramet/tests/actors/stand_in.h"

namespace ramet::testing {

struct Commands : StandIn {
  // For a command that prints exactly one.
  [[nodiscard]] std::string line(const Words& arguments) const {
    const Words lines = lines_of(node.ramet(arguments));
    REQUIRE(lines.size() == 1);
    return lines.front();
  }

  [[nodiscard]] nlohmann::json json_of(Words arguments) const {
    arguments.emplace_back("--json");
    return nlohmann::json::parse(node.ramet(arguments));
  }

  // Each variable is NAME=VALUE.
  [[nodiscard]] Result run_with(const Words& variables, const Words& arguments) const {
    Words argv = node.command(arguments);
    argv.insert(std::ranges::find(argv, sibling_program("ramet").string()), variables.begin(),
                variables.end());
    return Background(argv).wait();
  }

  // What it prints on a terminal, which must be less than a terminal buffers.
  [[nodiscard]] std::string on_terminal(const Words& arguments) const {
    const File screen = File::open("/dev/ptmx", O_RDWR | O_NOCTTY);
    check(::unlockpt(screen.get()), "unlock a terminal");
    {
      const File terminal = File::open(::ptsname(screen.get()), O_RDWR | O_NOCTTY);
      CHECK(Background(node.command(arguments), "", terminal.get()).wait().code == 0);
    }
    std::string text;
    for (char byte = 0; ::read(screen.get(), &byte, 1) == 1;) {
      text += byte;
    }
    return text;
  }

  // The first line of `ramet events` that holds this text.
  [[nodiscard]] std::string event_with(const std::string& text, const Words& options = {}) const {
    Words arguments = {"events", "--all"};
    arguments.insert(arguments.end(), options.begin(), options.end());
    const Background events(node.command(arguments));
    std::string output;
    eventually("an event held " + text, [&] {
      output = events.output_so_far();
      return output.ends_with('\n') && output == containing(text);
    });
    const Words lines = lines_of(output);
    return *std::ranges::find_if(lines, [&](const std::string& event) { return event == containing(text); });
  }

  void check_refusal(const Words& arguments, const std::string& expected) const {
    const Result result = node.run(arguments);
    CHECK(result.code > 0);
    CHECK(result.out.empty());
    CHECK(result.err == containing(expected));
    CHECK(lines_of(result.err).size() == 1);
  }

  TemporaryDirectory directory;
};

}  // namespace ramet::testing
