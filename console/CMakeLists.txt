set(page ${CMAKE_CURRENT_BINARY_DIR}/page)
file(GLOB_RECURSE page_sources CONFIGURE_DEPENDS page/* ../schema/*.capnp ../schema/*.py)
add_custom_command(
  OUTPUT ${page}/dist/main.js
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/page/build ${page}
  DEPENDS ${page_sources}
  VERBATIM)
set_source_files_properties(assets.S PROPERTIES OBJECT_DEPENDS ${page}/dist/main.js COMPILE_OPTIONS -Wa,-I${page}/dist)

ramet_library(ramet_console *.cpp assets.S)
ramet_folder(ramet_console console)
target_link_libraries(ramet_console PUBLIC ramet_api PRIVATE PkgConfig::CAPNP_JSON PkgConfig::UTF8PROC ${CAF_CORE_LIBRARY})
target_compile_definitions(ramet_console PRIVATE RAMET_PROGRAMS="")
target_compile_options(ramet_console PRIVATE -O1 ${uses_kj_promises})
