find_package(CLI11 REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

add_library(ramet_client STATIC client.cpp relay.cpp)
ramet_folder(ramet_client)
target_link_libraries(ramet_client PUBLIC ramet_layers PkgConfig::CAPNP PkgConfig::KJ_TLS)

add_library(ramet_setup STATIC
  certificates.cpp config.cpp emulator.cpp grants.cpp host.cpp local_cluster.cpp option_values.cpp plain_text.cpp
  spec_file.cpp spec_options.cpp toml_depth.cpp toml_value.cpp units.cpp)
target_link_libraries(ramet_setup PUBLIC ramet_client ramet_cluster PRIVATE PkgConfig::TOML)

# QEMU loads it, and has no sanitizer's runtime.
add_library(ramet-qemu-plugin MODULE qemu_plugin.cpp)
set_target_properties(ramet-qemu-plugin PROPERTIES
  PREFIX "" OUTPUT_NAME qemu-plugin LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ramet)
target_compile_options(ramet-qemu-plugin PRIVATE -fno-sanitize=all)
target_link_options(ramet-qemu-plugin PRIVATE -fno-sanitize=all)

set(page ${CMAKE_CURRENT_BINARY_DIR}/page)
file(GLOB_RECURSE page_sources CONFIGURE_DEPENDS console/page/*)
add_custom_command(
  OUTPUT ${page}/dist/main.js
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/console/page/build ${page}
  DEPENDS ${page_sources}
  VERBATIM)
set_source_files_properties(console/assets.S PROPERTIES
  OBJECT_DEPENDS ${page}/dist/main.js COMPILE_OPTIONS -Wa,-I${page}/dist)

# A whole node with its listeners, for `ramet node` and for the programs that embed one.
add_library(ramet_node STATIC
  console/assets.S console/assets.cpp console/json_codec.cpp console/session.cpp console/web_server.cpp
  background_sink.cpp embedding.cpp emulated_host.cpp node_host.cpp node_log.cpp)
target_link_libraries(ramet_node
  PUBLIC ramet_setup PRIVATE ramet_fleet ramet_peers PkgConfig::CAPNP_JSON nlohmann_json::nlohmann_json)
target_compile_definitions(ramet_node PRIVATE RAMET_PROGRAMS="")
target_compile_options(ramet_node PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

add_executable(ramet
  archives.cpp command_groups.cpp command_line.cpp copy.cpp daemon.cpp doctor.cpp download.cpp events.cpp exec.cpp
  fsck.cpp json.cpp lists.cpp logs.cpp main.cpp manual.cpp node.cpp nodes.cpp output.cpp parser.cpp ports.cpp
  repositories.cpp tenants.cpp terminal.cpp upload.cpp vm_commands.cpp)
target_link_libraries(ramet PRIVATE ramet_node CLI11::CLI11 PkgConfig::SYSTEMD nlohmann_json::nlohmann_json)
set_source_files_properties(parser.cpp PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")
add_dependencies(ramet ramet-vmm ramet-agent ramet-qemu-plugin)
