find_package(CLI11 REQUIRED)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)

# What the tests call directly.
ramet_library(ramet_options option_values.cpp plain_text.cpp specs/*.cpp)
ramet_folder(ramet_options cli)
target_link_libraries(ramet_options PUBLIC ramet_node PRIVATE nlohmann_json::nlohmann_json)

file(GLOB commands CONFIGURE_DEPENDS commands/*.cpp)
add_executable(ramet ${commands} help.cpp json.cpp main.cpp output.cpp parser.cpp scratch_node.cpp)
# It mostly waits for its node, and compiles much faster with less optimization.
target_compile_options(ramet PRIVATE -O1 ${uses_kj_promises})
target_link_libraries(ramet PRIVATE ramet_options CLI11::CLI11 PkgConfig::SYSTEMD nlohmann_json::nlohmann_json)
set_source_files_properties(commands/selftest.cpp parser.cpp PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")
add_dependencies(ramet ramet-vmm ramet-agent ramet-probe ramet-qemu-plugin)
