# A whole node with its listeners, for `ramet node` and for the programs that embed one.
ramet_library(ramet_node *.cpp config/*.cpp emulated/emul*.cpp)
ramet_folder(ramet_node node)
target_link_libraries(ramet_node
  PUBLIC ramet_cluster
  PRIVATE ramet_console ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY} PkgConfig::PUGIXML PkgConfig::TOML nlohmann_json::nlohmann_json)
target_compile_definitions(ramet_node PRIVATE RAMET_PROGRAMS="")
target_compile_options(ramet_node PRIVATE -O1 ${uses_kj_promises})

# QEMU loads it, and has no sanitizer's runtime.
add_library(ramet-qemu-plugin MODULE emulated/qemu_plugin.cpp)
set_target_properties(ramet-qemu-plugin PROPERTIES
  PREFIX "" OUTPUT_NAME qemu-plugin LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ramet)
target_compile_options(ramet-qemu-plugin PRIVATE -fno-sanitize=all)
target_link_options(ramet-qemu-plugin PRIVATE -fno-sanitize=all)
