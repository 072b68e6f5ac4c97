add_executable(ramet-bare-fork bare_fork.cpp)
target_link_libraries(ramet-bare-fork PRIVATE ramet_machine ramet_static_runtime)

add_executable(ramet-bench
  cluster_bench.cpp console_bench.cpp fork_bench.cpp io_bench.cpp large_fleet.cpp lifecycle_bench.cpp main.cpp
  migrate_bench.cpp qemu_debian.cpp qemu_peer.cpp report.cpp spec_bench.cpp)
target_link_libraries(ramet-bench PRIVATE ramet_rig)
add_dependencies(ramet-bench ramet-bare-fork)
