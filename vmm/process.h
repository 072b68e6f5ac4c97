// A VMM as a Unix process.
#pragma once

#include <string_view>
#include <vector>

#include "ramet/schema/control.capnp.h"
#include "ramet/storage/layers/file.h"

namespace ramet::vmm {

// Ends the process without running a destructor. The node reads `last_words` from the standard error file.
[[noreturn]] void end_process(std::string_view last_words);

// From here on, uncaught exceptions and fatal signals leave last words too.
void catch_fatal_errors();

// Leaves this process behind as the parent of all the fork tree's orphans, until none is left, and returns in
// a child. So the tree depends neither on the node nor on any one of its VMs. With a jail, that parent is
// process 1 in it.
void continue_under_tree_init(control::Preparation::Reader preparation);

// If this process ends while the result is open, its threads and sockets go at once. Its memory and the
// `kept` descriptor, which may be -1, go a moment later. For each GiB of small pages, that takes a core 40
// ms.
File postpone_freeing_memory(int kept);

// Spares the three standard descriptors, too.
void close_all_except(std::vector<int> descriptors);

}  // namespace ramet::vmm
