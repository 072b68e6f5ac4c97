set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS recipes/steps.sh)
file(READ recipes/steps.sh script)
configure_file(recipes/steps_script.h.in steps_script.h @ONLY)

add_library(ramet_cluster STATIC
  git/git.cpp git/git_jail.cpp git/git_server.cpp git/outside.cpp git/overwritten.cpp git/push_commands.cpp
  git/repositories.cpp git/repository_server.cpp git/smart_http.cpp
  recipes/builder.cpp recipes/plan.cpp recipes/rules.cpp recipes/running.cpp recipes/step_log.cpp
  admin_server.cpp api_server.cpp audit.cpp frontend.cpp http_gateway.cpp keypair.cpp listening.cpp logins.cpp
  preview_address.cpp preview_exchange.cpp previews.cpp rights.cpp subscription.cpp transfers.cpp usage.cpp
  vm_server.cpp waking.cpp)
ramet_folder(ramet_cluster)
target_include_directories(ramet_cluster PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ramet_cluster PUBLIC ramet_actors PkgConfig::KJ_TLS
  PRIVATE OpenSSL::Crypto PkgConfig::KJ_GZIP nlohmann_json::nlohmann_json)
# GCC sees an uninitialized value in KJ's ready promise where there is none.
set_source_files_properties(git/repository_server.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# What a node needs only in a cluster.
add_library(ramet_peers STATIC
  moving/dock.cpp moving/drain.cpp moving/handover.cpp moving/migrations.cpp moving/moves.cpp moving/placement.cpp
  moving/pledges.cpp moving/shipment.cpp moving/spread.cpp
  peers/directory.cpp peers/etcd.cpp peers/members.cpp peers/mirror.cpp peers/mutual_tls.cpp peers/peer_server.cpp
  peers/registrar.cpp
  routing/key_holds.cpp routing/locator.cpp routing/merged_events.cpp routing/merged_lists.cpp routing/relays.cpp
  routing/routed_admin.cpp routing/routed_tenant.cpp routing/routed_things.cpp routing/routed_vm.cpp
  routing/routed_work.cpp
  cluster.cpp serving.cpp)
target_link_libraries(ramet_peers PUBLIC ramet_cluster PRIVATE nlohmann_json::nlohmann_json)
# KJ turns the second warning off with a pragma, which a precompiled header loses. This code only passes calls on, and
# compiles much faster with less optimization.
target_compile_options(ramet_peers PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-array-bounds>)
target_precompile_headers(ramet_peers PRIVATE cluster.h)
