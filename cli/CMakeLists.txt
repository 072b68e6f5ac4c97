find_package(CLI11 REQUIRED)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)

add_library(ramet_client STATIC client.cpp relay.cpp)
ramet_folder(ramet_client)
target_link_libraries(ramet_client PUBLIC ramet_layers PkgConfig::CAPNP PkgConfig::KJ_TLS)

add_library(ramet_setup STATIC
  certificates.cpp config.cpp emulator.cpp grants.cpp host.cpp local_cluster.cpp option_values.cpp plain_text.cpp
  spec_file.cpp spec_options.cpp toml_value.cpp units.cpp)
target_link_libraries(ramet_setup PUBLIC ramet_client ramet_cluster PRIVATE PkgConfig::TOML)

add_executable(ramet
  archives.cpp command_groups.cpp command_line.cpp copy.cpp daemon.cpp doctor.cpp download.cpp emulated_host.cpp
  events.cpp exec.cpp fsck.cpp json.cpp lists.cpp logs.cpp main.cpp node.cpp nodes.cpp output.cpp parser.cpp
  ports.cpp repositories.cpp tenants.cpp terminal.cpp upload.cpp vm_commands.cpp)
target_link_libraries(ramet PRIVATE ramet_setup ramet_peers CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(parser.cpp PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")
add_dependencies(ramet ramet-vmm ramet-agent)
