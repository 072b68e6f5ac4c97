find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_library(CAF_IO_LIBRARY caf_io REQUIRED)

ramet_library(ramet_actors */*.cpp host/system/*.cpp)
ramet_folder(ramet_actors actors)
target_link_libraries(ramet_actors
  PUBLIC ramet_storage spdlog::spdlog PkgConfig::KJ_HTTP
  PRIVATE ${CAF_IO_LIBRARY} ${CAF_CORE_LIBRARY} PkgConfig::PROMETHEUS)
target_compile_options(ramet_actors PRIVATE ${uses_kj_promises})
target_compile_definitions(ramet_actors PRIVATE RAMET_PROGRAMS="")
set_source_files_properties(node/node_actor.cpp PROPERTIES COMPILE_DEFINITIONS RAMET_VERSION="${PROJECT_VERSION}")
