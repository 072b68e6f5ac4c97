// The last close of a deleted file frees its blocks, and may wait seconds for a busy disk. The I/O thread
// would miss its heartbeats meanwhile.
#pragma once

#include <memory>
#include <utility>

#include "ramet/actors/core/executor.h"

namespace ramet {

// Like std::make_shared(), but the object is destroyed on the executor, which must outlive all its owners.
template <typename Object, typename... Arguments>
std::shared_ptr<Object> make_released_in_background(Executor& executor, Arguments&&... arguments) {
  return {new Object(std::forward<Arguments>(arguments)...),
          [&executor](Object* object) { executor.post(Queue::kBulk, [object] { delete object; }); }};
}

}  // namespace ramet
