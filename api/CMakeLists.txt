ramet_library(ramet_client client/*.cpp)
ramet_folder(ramet_client api/client)
target_link_libraries(ramet_client PUBLIC ramet_layers PkgConfig::CAPNP PkgConfig::KJ_TLS)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS specs/steps.sh)
file(READ specs/steps.sh script)
configure_file(specs/steps_script.h.in steps_script.h @ONLY)

ramet_library(ramet_api access/*.cpp gateway/*.cpp git/*.cpp rpc/*.cpp specs/*.cpp)
ramet_folder(ramet_api api)
target_include_directories(ramet_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ramet_api
  PUBLIC ramet_actors ramet_client
  PRIVATE OpenSSL::Crypto PkgConfig::KJ_GZIP nlohmann_json::nlohmann_json)
target_compile_options(ramet_api PRIVATE ${uses_kj_promises})
