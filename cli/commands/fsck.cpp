// `ramet fsck`.
#include <nlohmann/json.hpp>

#include "ramet/cli/commands/commands.h"
#include "ramet/cli/json.h"
#include "ramet/node/home.h"
#include "ramet/schema/size.h"
#include "ramet/storage/catalog/check.h"

namespace ramet::cli {
namespace {

Message<api::StoreReport> examine(const Target& target) {
  // A store that no node uses is read directly.
  const File lock =
      target.address.empty() && fs::exists(target.home) ? lock_home(target.home, LOCK_NB) : File();
  if (lock && fs::exists(target.home / "catalog")) {
    storage::Catalog catalog(target.home);
    return storage::check_store(catalog);
  }
  if (lock && fs::exists(target.home / "emulated-host")) {
    fail(ErrorCode::UNAVAILABLE, "this store is inside the emulated host; start that with `ramet up`");
  }
  auto io = kj::setupAsyncIo();
  Client client(io, target);
  return Message<api::StoreReport>(client.call(client.node().checkStoreRequest()).getReport());
}

int fsck(const Target& target, Format format) {
  const auto report = examine(target);
  if (format == Format::kJson) {
    print(to_json(*report));
  } else {
    for (const auto problem : report->getProblems()) {
      std::cout << view(problem.getDescription())
                << (problem.getAffected().size() > 0 ? "; this affects" : "");
      for (const auto id : problem.getAffected()) {
        std::cout << " " << view(id);
      }
      std::cout << "\n";
    }
    say(concat("checked ", format_bytes(report->getCheckedBytes()), "; VMs: ", report->getVms(),
               ", snapshots: ", report->getSnapshots(), ", layers: ", report->getLayers(),
               ", problems: ", report->getProblemCount()));
  }
  return report->getProblemCount() == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

void add_fsck(Parser& parser) {
  parser.add("fsck", "Check every record and every stored page").runs([&] {
    return fsck(parser.target(), parser.format());
  });
}

}  // namespace ramet::cli
