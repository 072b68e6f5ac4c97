add_library(ramet_cluster STATIC api_server.cpp frontend.cpp subscription.cpp transfers.cpp vm_server.cpp)
ramet_folder(ramet_cluster)
target_link_libraries(ramet_cluster PUBLIC ramet_actors PkgConfig::KJ_TLS PRIVATE OpenSSL::Crypto)
