// Runs the tests, and exits with the status that CTest lists as skipped only if nothing has failed.

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "ramet/tests/skips.h"

int main(int argc, char** argv) {
  // Catch2 returns the number of failures, which may be any status.
  if (Catch::Session().run(argc, argv) != 0) {
    return EXIT_FAILURE;
  }
  return ramet::testing::has_skipped() ? RAMET_SKIPPED_STATUS : EXIT_SUCCESS;
}
