#include "ramet/tests/debian/shared_node.h"
#include "ramet/tests/rig/browser.h"

namespace ramet::testing {
namespace {

TEST_CASE_METHOD(Debian, "A Debian guest is made, used and forked in the console",
                 "[debian][network][basics]") {
  CHECK(run_in_browser(node, {"debian.test.js"}, std::chrono::minutes(10)) == containing("pass 1"));
}

}  // namespace
}  // namespace ramet::testing
