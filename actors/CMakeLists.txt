find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_library(CAF_IO_LIBRARY caf_io REQUIRED)

# The effects (processes, sockets and guests) and the rules. None of it knows CAF.
add_library(ramet_host STATIC
  host/agent_link.cpp host/boot_console.cpp host/cgroups.cpp host/confinement.cpp host/disk_warden.cpp
  host/guest_callers.cpp host/guest_files.cpp host/guest_ports.cpp host/guest_process.cpp host/host_network.cpp
  host/hypervisor.cpp host/hypervisor_activity.cpp host/hypervisor_cluster.cpp host/hypervisor_snapshots.cpp
  host/idleness.cpp host/io_thread.cpp host/memory.cpp host/merger.cpp host/pagemap.cpp host/program.cpp
  host/run_directory.cpp host/vmm_launcher.cpp host/vmm_link.cpp
  admission.cpp census.cpp disk_space.cpp grants.cpp meters.cpp queries.cpp quota.cpp receipts.cpp remote.cpp
  services.cpp traits.cpp vm_records.cpp)
ramet_folder(ramet_host)
target_link_libraries(ramet_host PUBLIC ramet_storage spdlog::spdlog PkgConfig::KJ_HTTP PRIVATE PkgConfig::PROMETHEUS)

add_library(ramet_actors STATIC
  customs.cpp fork_tree_actor.cpp hypervisor_actor.cpp member_actor.cpp node_actor.cpp nursery.cpp own_system.cpp
  runtime.cpp snapshot_actor.cpp steward.cpp template_actor.cpp vm_actor.cpp vm_steps.cpp vm_steps_moving.cpp
  worker.cpp)
target_link_libraries(ramet_actors PUBLIC ramet_host PRIVATE ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY})
set_source_files_properties(node_actor.cpp PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")
# GCC sees an uninitialized value in KJ's cross-thread promise where there is none.
set_source_files_properties(host/io_thread.cpp runtime.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# The actors that are clients of a node: those of fleet.h, and the console's.
add_library(ramet_fleet STATIC
  console/console_actor.cpp console/fleet_index.cpp fleet/calls.cpp fleet/hub.cpp fleet/link.cpp)
target_link_libraries(ramet_fleet PUBLIC ramet_host PRIVATE ${CAF_CORE_LIBRARY})
target_compile_definitions(ramet_fleet PRIVATE RAMET_PROGRAMS="")
target_compile_options(ramet_fleet PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
