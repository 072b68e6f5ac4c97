#include <unistd.h>

#include <caf/actor_system.hpp>

#include "ramet/actors/host/system/program.h"
#include "ramet/node/own_system.h"
#include "ramet/storage/layers/file.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// The CAF node id of a new process, without its process id.
std::string host_id_of_new_process() {
  const File answer = make_memory_file("id");
  const pid_t child = check(::fork(), "fork");
  if (child == 0) {
    OwnSystem system(/*is_clustered=*/true);
    const std::string id = to_string(system.get().node());
    answer.write_at(0, bytes_of(std::string_view(id).substr(0, id.find('#'))));
    ::_exit(EXIT_SUCCESS);
  }
  REQUIRE(wait_for_process(child) == 0);
  return answer.read_all();
}

TEST_CASE("Nodes on identical hosts, with the same process id, are still two nodes to CAF") {
  CHECK(host_id_of_new_process() != host_id_of_new_process());
}

}  // namespace
}  // namespace ramet::testing
