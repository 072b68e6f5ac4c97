#include "ramet/api/git/git_jail.h"

namespace ramet {

std::vector<std::string> jail_options(const Git::Call& call, const fs::path& home) {
  std::vector<std::string> options = {"--unshare-all", "--cap-drop", "ALL", "--chdir", "/"};
  const auto show = [&](const char* how, const fs::path& path) {
    if (!path.empty()) {
      options.insert(options.end(), {how, path, path});
    }
  };
  if (call.uses_network) {
    options.emplace_back("--share-net");
  }
  for (const char* system : {"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"}) {
    show("--ro-bind-try", system);
  }
  for (const char* device : {"/dev/null", "/dev/urandom"}) {
    show("--dev-bind", device);
  }
  // The home may lie in one of those, such as /usr/local/var.
  options.insert(options.end(), {"--tmpfs", fs::absolute(home)});

  // A repository that was deleted meanwhile is for git to miss.
  show("--ro-bind-try", call.repository == call.writable ? fs::path() : call.repository);
  for (const fs::path& path : call.readable) {
    show("--ro-bind-try", path);
  }
  show("--bind-try", call.writable);
  return options;
}

}  // namespace ramet
