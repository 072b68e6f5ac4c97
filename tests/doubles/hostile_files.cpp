// Stands in for a guest's file worker, and tries to make `ramet cp` write outside its target. The folder that
// is asked for says how: /top is itself a link, /parent and /slash name an entry so, and /link/PATH lists
// first a link to /PATH, and then a folder of the same name.

#include <sys/socket.h>
#include <unistd.h>

#include "ramet/api/client/blocking_io.h"
#include "ramet/schema/agent.capnp.h"
#include "ramet/schema/rpc/connection.h"
#include "ramet/storage/layers/file_capability.h"

namespace ramet::testing {
namespace {

using Kind = api::FileInfo::Kind;

class EmptyReader final : public agent::FileWorker::Reader::Server {
  kj::Promise<void> read(ReadContext /*context*/) override { return kj::READY_NOW; }
};

class Worker final : public agent::FileWorker::Server {
  kj::Promise<void> stat(StatContext context) override {
    const bool is_link = view(context.getParams().getPath()).starts_with("/top");
    context.getResults().initInfo().setKind(is_link ? Kind::LINK : Kind::DIRECTORY);
    return kj::READY_NOW;
  }

  kj::Promise<void> open(OpenContext context) override {
    context.getResults().setReader(kj::heap<EmptyReader>());
    return kj::READY_NOW;
  }

  kj::Promise<void> list(ListContext context) override {
    const std::string path = context.getParams().getPath();
    const bool tries_link = path.starts_with("/link/") && !path.ends_with("/trap");
    auto entries = context.getResults().initEntries(tries_link ? 2 : 1);
    for (auto entry : entries) {
      entry.setName(tries_link                    ? "trap"
                    : path.starts_with("/parent") ? ".."
                    : path.starts_with("/slash")  ? "../escaped"
                                                  : "escaped");
      entry.setKind(tries_link ? Kind::DIRECTORY : Kind::FILE);
    }
    if (tries_link) {
      entries[0].setKind(Kind::LINK);
      entries[0].setLinkTarget(path.substr(std::string_view("/link").size()));
    }
    return kj::READY_NOW;
  }
};

}  // namespace
}  // namespace ramet::testing

int main() {
  using namespace ramet;
  auto io = kj::setupAsyncIo();
  auto [ours, theirs] = make_socket_pair();
  relay_in_background(File::duplicate(STDIN_FILENO), File::duplicate(theirs.get()));
  relay_in_background(std::move(theirs), File::duplicate(STDOUT_FILENO));
  auto connection = Connection::plain(wrap_socket(*io.lowLevelProvider, std::move(ours)),
                                      capnp::Capability::Client(kj::heap<testing::Worker>()));
  connection->when_closed().wait(io.waitScope);
}
