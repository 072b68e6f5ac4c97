#include "ramet/tests/rig/working_copy.h"

#include <fstream>

namespace ramet::testing {

WorkingCopy::WorkingCopy() {
  git({"init", "--quiet", "--initial-branch=main"});
}

Words WorkingCopy::command(const Words& arguments) const {
  Words argv = {"env",
                "GIT_CONFIG_GLOBAL=/dev/null",
                "GIT_CONFIG_NOSYSTEM=1",
                "GIT_TERMINAL_PROMPT=0",
                "no_proxy=*",
                "git",
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@server.test",
                "-C",
                path()};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  return argv;
}

std::string WorkingCopy::git(const Words& arguments) const {
  const Result result = run(arguments);
  if (result.code != 0) {
    fail(ErrorCode::INTERNAL, "git ", arguments.front(), " exited with ", result.code, ": ", result.err);
  }
  return result.out.substr(0, result.out.size() - (result.out.ends_with('\n') ? 1 : 0));
}

std::string WorkingCopy::commit(const std::string& name, std::string_view content) const {
  fs::create_directories((path() / name).parent_path());
  std::ofstream(path() / name) << content;
  git({"add", "--all"});
  git({"commit", "--quiet", "--message", "Write " + name});
  return git({"rev-parse", "HEAD"});
}

std::string host_repository(const TestNode& node, const std::string& name, std::string_view content,
                            const Words& options) {
  const auto repo = [&](const char* verb) {
    Words arguments = {"repo", verb, name};
    arguments.insert(arguments.end(), options.begin(), options.end());
    return node.value(arguments);
  };
  repo("create");
  std::string url = repo("url");
  const WorkingCopy copy;
  copy.commit("file", content);
  copy.git({"push", "--quiet", url, "main"});
  return url;
}

}  // namespace ramet::testing
