# Descriptors and layer files: all that the VMM and the agent may use.
ramet_library(ramet_layers layers/*.cpp)
ramet_folder(ramet_layers storage/layers)
target_link_libraries(ramet_layers PUBLIC ramet_schema PRIVATE -l:libxxhash.a)

find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
ramet_library(ramet_storage archive/*.cpp bucket/*.cpp bucket/*/*.cpp catalog/*.cpp catalog/changes/*.cpp)
ramet_folder(ramet_storage storage)
target_link_libraries(ramet_storage
  PUBLIC ramet_layers PkgConfig::CAPNP
  PRIVATE ${ROCKSDB_LIBRARY} OpenSSL::Crypto PkgConfig::CURL PkgConfig::PUGIXML sodium -l:libzstd.a)
