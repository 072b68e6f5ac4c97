#include "ramet/actors/core/task.h"
#include "ramet/tests/testing.h"

namespace ramet::testing {
namespace {

Task<Done> note_around(Task<Done> awaited, std::string& log, char name, std::shared_ptr<int> held = {}) {
  log += name;
  co_await awaited;
  log += name;
  held.reset();
  co_return {};
}

TEST_CASE("Turns run one at a time and in order, also after a failure") {
  Turns turns;
  Completer<Done> first;
  Completer<Done> second;
  std::string log;
  const auto failing = turns.run([&] { return note_around(first.task(), log, 'a'); });
  const auto following = turns.run([&] { return note_around(second.task(), log, 'b'); });
  second.complete(Message<Done>());
  CHECK(log == "a");

  first.complete(Failure{ErrorCode::CORRUPT, "broken"});
  CHECK(log == "abb");
  CHECK(failure_of([&] { failing.await_resume(); }).code == ErrorCode::CORRUPT);
  CHECK(following.await_ready());
}

TEST_CASE("A task whose answer can't come any more is destroyed") {
  std::string log;
  const auto held = std::make_shared<int>();
  {
    const Completer<Done> never;
    note_around(note_around(never.task(), log, 'a', held), log, 'b', held);
    CHECK(held.use_count() == 3);
  }
  CHECK(held.use_count() == 1);
  CHECK(log == "ab");
}

}  // namespace
}  // namespace ramet::testing
