ramet_library(ramet_client client/*.cpp)
ramet_folder(ramet_client api/client)
target_link_libraries(ramet_client PUBLIC ramet_layers PkgConfig::CAPNP PkgConfig::KJ_TLS)

# The node has the scripts that it runs in guests built in.
foreach(script specs/steps.sh specs/image_steps.sh images/image_worker.py e2b/template_steps.sh
    e2b/code_interpreter.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  cmake_path(GET script STEM name)
  file(READ ${script} ${name})
endforeach()
configure_file(guest_scripts.h.in guest_scripts.h @ONLY)

ramet_library(ramet_api access/*.cpp e2b/*.cpp gateway/*.cpp git/*.cpp images/*.cpp rpc/*.cpp specs/*.cpp)
ramet_folder(ramet_api api)
target_include_directories(ramet_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ramet_api
  PUBLIC ramet_actors ramet_client
  PRIVATE OpenSSL::Crypto PkgConfig::KJ_GZIP nlohmann_json::nlohmann_json)
target_compile_options(ramet_api PRIVATE ${uses_kj_promises})
