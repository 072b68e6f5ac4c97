// std::async, for work that may fail. KJ aborts if one of its exceptions ends on another thread than threw
// it.
#pragma once

#include <future>

#include "ramet/schema/error.h"

namespace ramet::testing {

template <typename Work>
auto in_thread(Work work) {
  return std::async(std::launch::async, [work = std::move(work)] {
    try {
      return work();
    } catch (const kj::Exception& exception) {
      throw std::runtime_error(to_text(to_failure(exception)));
    }
  });
}

}  // namespace ramet::testing
