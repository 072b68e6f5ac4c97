add_library(ramet_cluster STATIC
  api_server.cpp frontend.cpp http_gateway.cpp listening.cpp preview_address.cpp preview_exchange.cpp previews.cpp
  subscription.cpp transfers.cpp vm_server.cpp waking.cpp)
ramet_folder(ramet_cluster)
target_link_libraries(ramet_cluster PUBLIC ramet_actors PkgConfig::KJ_TLS PRIVATE OpenSSL::Crypto)
