#include "ramet/cli/plain_text.h"

#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

TEST_CASE("Others' text can't command a terminal") {
  CHECK(cli::plain_text("\x1b[1;31mred\x1b[0m\tgrün\r\n") == "red\tgrün\n");
  CHECK(cli::plain_text("\x1b[2J\x1b]0;title\a\x7f\x1b[") == "?[2J?]0;title???[");
  CHECK(cli::plain_text("\xc2\x9b \xc2\r\x9b") == "? ?");
  CHECK(cli::plain_line("a\n\x1b[0m\t\xc2\x85ß") == "a??[0m??ß");
}

TEST_CASE("A stream is cut into lines of a bounded length, wherever its writes end") {
  auto io = kj::setupAsyncIo();
  Words lines;
  auto sink = cli::line_sink([&](std::string_view line) { lines.emplace_back(line); });
  const std::string longest(64 * kKiB, 'x');
  for (const std::string& part : Words{"a", "b\n\nc", "\n" + longest + "\n", longest + "rest"}) {
    auto request = sink.writeRequest();
    request.setData(data_of(bytes_of(part)));
    request.send().wait(io.waitScope);
  }
  sink.endRequest().send().wait(io.waitScope);
  CHECK(lines == Words{"ab", "", "c", longest, longest, "rest"});
}

}  // namespace
}  // namespace ramet::testing
