// The freestanding guest's heavy loads.
#pragma once

#include <cstdint>

// So many vCPUs, up to 8, write and verify RAM and disk at once, until something is typed. Then they verify
// all. The guest needs 128 MiB, and must not have written to its RAM or disk in any other way.
void work_in_parallel(uint32_t cpus);

struct ParallelWork {
  uint64_t writes;
  uint64_t faults;
};

ParallelWork parallel_work_so_far();

// Reads so many different pages of the disk's first 64 MiB, 32 at a time, and returns the worst status. A
// writer beside it keeps writing 256 KiB further on, and flushing.
uint8_t read_at_random(uint64_t count, bool beside_writer);
