#include "ramet/tests/rig/private_network.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

// The session reads its statements from a pipe, so each copy of it can be told to go on.
constexpr const char* kOpenTransaction = R"(
  systemctl start postgresql
  cd /tmp; psql=$(echo /usr/lib/postgresql/*/bin/psql)
  until runuser -u postgres -- $psql -c 'select 1' &> /dev/null; do sleep 2; done
  mkfifo statements
  runuser -u postgres -- $psql -qtA 0<> statements &> answers &
  echo "create table rows as select generate_series(1, 100000) as number;
        begin; insert into rows values (0); select 'open';" > statements
  until grep -q open answers; do sleep 1; done)";

TEST_CASE("PostgreSQL with an open transaction is forked three ways, and each fork commits it",
          "[slow][postgresql]") {
  const PrivateNetwork network("debian-13-features");
  const TestNode node("[guest]\nimage = 'debian-13-features'\n");
  node.up();
  const std::string vm = node.create();
  node.shell(vm, kOpenTransaction);
  const Words forks = node.fork(vm, 3);
  const auto go_on = [&](const std::string& id, const char* statements) {
    return node.shell(id, concat("cd /tmp; echo \"", statements,
                                 " select 'rows', count(*) from rows;\" > statements; "
                                 "until grep -q 'rows\\|ERROR' answers; do sleep 1; done; cat answers"));
  };
  CHECK(go_on(forks[0], "delete from rows where number > 0; commit;") == "open\nrows|1");
  CHECK(go_on(forks[1], "commit;") == "open\nrows|100001");
  CHECK(go_on(forks[2], "commit;") == "open\nrows|100001");
  CHECK(go_on(vm, "rollback;") == "open\nrows|100000");
}

}  // namespace
}  // namespace ramet::testing
