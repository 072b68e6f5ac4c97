pkg_check_modules(SLIRP REQUIRED IMPORTED_TARGET slirp glib-2.0)

find_program(IASL iasl REQUIRED)
add_custom_command(
  OUTPUT dsdt.hex
  COMMAND ${IASL} -vs -tc -we -p dsdt ${CMAKE_CURRENT_SOURCE_DIR}/boot/dsdt.asl > dsdt.log
  DEPENDS boot/dsdt.asl
  VERBATIM)

add_executable(ramet-system-calls system_calls.cpp)
set_target_properties(ramet-system-calls PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ramet-system-calls PRIVATE ramet_layers ramet_static_runtime seccomp)
add_custom_command(
  OUTPUT system_calls.inc
  COMMAND ramet-system-calls > system_calls.inc
  DEPENDS ramet-system-calls
  VERBATIM)

add_library(ramet_machine STATIC
  boot/acpi.cpp boot/kernel.cpp boot/pvh.cpp dsdt.hex
  cpu/description.cpp cpu/features.cpp cpu/model.cpp cpu/msrs.cpp cpu/topology.cpp
  devices/balloon.cpp devices/block.cpp devices/console_log.cpp devices/entropy.cpp devices/net.cpp
  devices/serial.cpp devices/virtio_mmio.cpp devices/virtqueue.cpp devices/vsock.cpp devices/vsock_connection.cpp
  devices/block_request.cpp devices/workers.cpp
  kvm/host_cpu.cpp kvm/kick.cpp kvm/vcpu.cpp kvm/vcpu_msrs.cpp kvm/vm.cpp
  net/dns.cpp net/firewall.cpp net/packet.cpp net/policy.cpp net/stack.cpp
  disk_budget.cpp gate.cpp guest_memory.cpp huge_pages.cpp jail.cpp machine.cpp memory_layers.cpp memory_loader.cpp
  change_tracker.cpp page_map.cpp pager.cpp write_log.cpp
  system_calls.inc)
ramet_folder(ramet_machine vmm)
target_include_directories(ramet_machine SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ramet_machine PUBLIC ramet_layers PRIVATE -l:libzstd.a PkgConfig::SLIRP resolv)

add_executable(ramet-vmm keeper.cpp main.cpp main_thread.cpp process.cpp running_vm.cpp)
target_link_libraries(ramet-vmm PRIVATE ramet_machine ramet_static_runtime)
set_source_files_properties(running_vm.cpp PROPERTIES COMPILE_OPTIONS "${uses_kj_promises}")

add_library(ramet_agent STATIC
  guest/callers.cpp guest/command.cpp guest/directory_pages.cpp guest/file_attributes.cpp guest/file_watch.cpp
  guest/file_worker.cpp guest/group_sync.cpp guest/host_key.cpp guest/output.cpp guest/port_streams.cpp guest/service.cpp
  guest/spawn.cpp)
ramet_folder(ramet_agent vmm)
target_link_libraries(ramet_agent PUBLIC ramet_layers PRIVATE -l:libsodium.a)

add_executable(ramet-agent guest/image_service.cpp guest/linux_system.cpp guest/main.cpp guest/systems.cpp)
target_link_libraries(ramet-agent PRIVATE ramet_agent ramet_static_runtime)
target_link_options(ramet-agent PRIVATE -s)

# `ramet selftest` copies it into its guests.
add_executable(ramet-probe guest/probe.cpp)
target_link_libraries(ramet-probe PRIVATE ramet_static_runtime)
target_link_options(ramet-probe PRIVATE -s)
