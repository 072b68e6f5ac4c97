// Lets a test say that it has left something out.
#pragma once

namespace ramet::testing {

// Whether any test of this run has.
inline bool& has_skipped() {
  static bool skipped = false;
  return skipped;
}

}  // namespace ramet::testing
