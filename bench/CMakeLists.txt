add_executable(ramet-bare-fork bare_fork.cpp)
target_link_libraries(ramet-bare-fork PRIVATE ramet_machine ramet_static_runtime)

add_executable(ramet-bench
  bucket_bench.cpp cluster_bench.cpp console_bench.cpp debian_bench.cpp files_bench.cpp fork_bench.cpp growth_bench.cpp
  e2b_bench.cpp images_bench.cpp io_bench.cpp
  lifecycle_bench.cpp migrate_bench.cpp next_bench.cpp spec_bench.cpp start_bench.cpp used_bench.cpp wake_bench.cpp
  debian_guests.cpp firecracker.cpp large_fleet.cpp linux_host.cpp main.cpp qemu.cpp qemu_debian.cpp qemu_peer.cpp
  report.cpp saved_peer.cpp)
# It only waits for others, and compiles in half the time.
target_compile_options(ramet-bench PRIVATE -O0)
target_precompile_headers(ramet-bench PRIVATE report.h)
target_link_libraries(ramet-bench PRIVATE ramet_rig)
add_dependencies(ramet-bench ramet-bare-fork)
