# Descriptors and layer files: all that the VMM and the agent may use.
add_library(ramet_layers STATIC
  disk.cpp extent_map.cpp file.cpp file_capability.cpp journal.cpp launch.cpp layer.cpp layer_stack.cpp)
ramet_folder(ramet_layers)
target_link_libraries(ramet_layers PUBLIC ramet_schema PRIVATE -l:libxxhash.a)

find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
add_library(ramet_storage STATIC
  archive.cpp catalog.cpp catalog_reader.cpp catalog_reader_cluster.cpp chain.cpp check.cpp database.cpp
  file_store.cpp merge.cpp references.cpp refs.cpp repository_files.cpp transaction.cpp transaction_cluster.cpp
  transaction_events.cpp transaction_repositories.cpp transaction_tenants.cpp vault.cpp zstd_stream.cpp)
target_link_libraries(ramet_storage
  PUBLIC ramet_layers PkgConfig::CAPNP
  PRIVATE ${ROCKSDB_LIBRARY} OpenSSL::Crypto sodium -l:libzstd.a)
