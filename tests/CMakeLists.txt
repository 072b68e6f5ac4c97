find_package(Catch2 REQUIRED)
include(Catch)

add_subdirectory(freestanding)
add_subdirectory(embedding EXCLUDE_FROM_ALL)  # For the linters.
add_subdirectory(fuzz)

add_executable(ramet-test-vmm doubles/test_vmm.cpp)
target_link_libraries(ramet-test-vmm PRIVATE ramet_agent PkgConfig::CAPNP)

add_executable(ramet-hostile-files doubles/hostile_files.cpp)
target_link_libraries(ramet-hostile-files PRIVATE ramet_client)

add_library(ramet-host-shim MODULE doubles/host_shim.cpp)
set_target_properties(ramet-host-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_options(ramet-host-shim PRIVATE -U_FORTIFY_SOURCE -fno-sanitize=all)
target_link_options(ramet-host-shim PRIVATE -fno-sanitize=all)

add_library(ramet-bochs-shim MODULE hosts/bochs_shim.cpp)
set_target_properties(ramet-bochs-shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_options(ramet-bochs-shim PRIVATE -U_FORTIFY_SOURCE -fno-sanitize=all)
target_link_options(ramet-bochs-shim PRIVATE -fno-sanitize=all)

# Runs nodes for tests and benchmarks alike.
add_library(ramet_rig STATIC rig/faulty_host.cpp rig/freestanding_vm.cpp rig/guest_ram.cpp rig/oci_archives.cpp
  rig/private_network.cpp rig/small_disk.cpp rig/test_bucket.cpp rig/test_cluster.cpp rig/test_node.cpp rig/working_copy.cpp)
ramet_folder(ramet_rig tests)
target_link_libraries(ramet_rig PUBLIC ramet_options nlohmann_json::nlohmann_json)
target_compile_definitions(ramet_rig PUBLIC RAMET_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(ramet_rig ramet ramet-test-vmm ramet-hostile-files ramet-host-shim ramet-freestanding
  ramet-injection ramet-exchange)

file(GLOB cases CONFIGURE_DEPENDS */*_test.cpp)
add_executable(ramet-tests ${cases} debian/shared_node.cpp main.cpp)
target_link_libraries(ramet-tests PRIVATE ramet_rig ramet_agent ramet_machine ramet_cluster Ramet::actors Catch2::Catch2)
set(skipped 77)
set_source_files_properties(main.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS RAMET_SKIPPED_STATUS=${skipped})
target_compile_options(ramet-tests PRIVATE -O0)
target_precompile_headers(ramet-tests PRIVATE testing.h)

# The embedding test installs the whole build.
add_dependencies(ramet-tests ramet-man-page)
set_source_files_properties(actors/embedding_test.cpp PROPERTIES
  COMPILE_DEFINITIONS "RAMET_BINARY_DIR=\"${PROJECT_BINARY_DIR}\";RAMET_CXX_FLAGS=\"${CMAKE_CXX_FLAGS}\"")

set(slowness 1)
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  set(slowness 4)
  target_sources(ramet-vmm PRIVATE doubles/sanitized_vmm.cpp)
  # A VMM's cap on memory has no room for a sanitizer's shadow of its guest.
  set(unless_sanitized "~[caps]")
endif()
set_source_files_properties(rig/test_cluster.cpp rig/test_node.cpp
  PROPERTIES COMPILE_DEFINITIONS RAMET_SLOWNESS=${slowness})

math(EXPR timeout "300 * ${slowness}")
# Without SKIP_IS_FAILURE, Catch2 3 puts its own SKIP_RETURN_CODE in place of ours.
catch_discover_tests(ramet-tests SKIP_IS_FAILURE
  TEST_SPEC "~[freestanding]~[debian]~[crash]~[slow]~[outside]~[moving]~[migration]~[bucket]~[browser]~[write-fixture]~[write-cluster-fixture]~[write-bucket-fixture]"
  PROPERTIES TIMEOUT ${timeout} SKIP_RETURN_CODE ${skipped})

# The tests of each of these suites share one node.
function(ramet_suite name spec seconds)
  math(EXPR timeout "${seconds} * ${slowness}")
  add_test(NAME ${name} COMMAND ramet-tests --durations yes ${spec})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${timeout} COST ${timeout} SKIP_RETURN_CODE ${skipped} ${ARGN})
endfunction()
ramet_suite("A freestanding guest on the VMM" "[freestanding]${unless_sanitized}" 900)
ramet_suite("Repositories on other servers" "[outside]" 900)
ramet_suite("VMs on the move" "[moving]" 1200)
ramet_suite("The API through a cluster of one" "--filenames-as-tags;[#exec_test]~[debian],[#process_test],[#git_test],[#e2b_api_test]" 900
  ENVIRONMENT RAMET_TEST_NODES=1)
ramet_suite("Tenants kept apart in a cluster" "--filenames-as-tags;[#isolation_test]" 900 ENVIRONMENT RAMET_TEST_NODES=2)
ramet_suite("Faults at each phase of a hand-over" "[slow][phases]" 7200 LABELS slow)
ramet_suite("Ten minutes of races on real cores" "[slow][races]" 1800 PROCESSORS 2 LABELS slow)
ramet_suite("The self-test" "[slow][selftest]" 3600 LABELS slow)
ramet_suite("A Debian guest migrates" "[migration]" 2400 PROCESSORS 2 LABELS slow)
ramet_suite("A Debian guest migrates back and forth 10 times" "[slow][travels]" 7200 PROCESSORS 2 LABELS slow)
ramet_suite("Crashes and I/O errors" "[crash]~[slow]" 900)
ramet_suite("10,000 crashes and I/O errors, first half" "[crash][first-half]" 7200 LABELS slow)
ramet_suite("10,000 crashes and I/O errors, second half" "[crash][second-half]" 7200 LABELS slow)
ramet_suite("A Debian guest" "[debian][basics]" 2400 LABELS debian)
ramet_suite("A Debian guest's whole life" "[debian]~[basics]~[slow]~[network]~[specs]~[ordinary]" 3600 LABELS slow)
ramet_suite("A Debian guest is an ordinary machine" "[debian][ordinary]" 3600 LABELS slow)
ramet_suite("An image with today's updates" "[slow][image]" 3600 LABELS slow)
ramet_suite("OCI images" "[slow][oci]" 7200 LABELS slow)
ramet_suite("An OCI image in a cluster" "[slow][shared-image]" 3600 PROCESSORS 2 LABELS slow)
ramet_suite("Sizes, lifetimes, services' keys and stats of a Debian guest" "[slow][platform]" 3600 LABELS slow)
ramet_suite("A chain of 1,000 forks" "[slow][chain]" 3600 LABELS slow)
ramet_suite("Tenants that hoard disk space" "[slow][hoarders]" 3600 LABELS slow)
ramet_suite("Specs and repositories in a Debian guest" "[debian][specs]" 3600 LABELS slow)
ramet_suite("A Debian guest's network, files, terminals and SSH" "[debian][network]~[basics]~[slow]" 3600 LABELS slow)
ramet_suite("Debian guests that want more RAM than their host has" "[slow][pressure]" 3600 LABELS slow)
ramet_suite("A Debian guest forked 20 times, with 1 vCPU" "[slow][one-cpu]" 3600 LABELS slow)
ramet_suite("A Debian guest forked 20 times, with 2 vCPUs" "[slow][two-cpus]" 3600 LABELS slow)
ramet_suite("PostgreSQL forked three ways" "[slow][postgresql]" 3600 LABELS slow)
ramet_suite("The SDKs' examples" "[slow][examples]" 7200 LABELS slow)
set_property(TEST "The SDKs' examples" PROPERTY FIXTURES_REQUIRED python typescript)

foreach(language python typescript)
  set(sdk ${PROJECT_SOURCE_DIR}/scripts/sdk ${language})
  add_test(NAME "The ${language} SDK installs" COMMAND ${sdk} install)
  add_test(NAME "The ${language} SDK" COMMAND ${sdk} test ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_test(NAME "The ${language} SDK installs from a git URL" COMMAND ${sdk} install-from-git)
  set_tests_properties("The ${language} SDK installs from a git URL" PROPERTIES TIMEOUT 900 LABELS slow)
  set_tests_properties("The ${language} SDK installs" PROPERTIES TIMEOUT 900 FIXTURES_SETUP ${language} LABELS clients)
  set_tests_properties("The ${language} SDK" PROPERTIES TIMEOUT 900 FIXTURES_REQUIRED ${language} LABELS clients)
endforeach()

add_test(NAME "E2B's SDKs install" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/e2b/check install)
set_tests_properties("E2B's SDKs install" PROPERTIES TIMEOUT 900 FIXTURES_SETUP e2b LABELS clients)
ramet_suite("E2B's SDKs by host names" "[slow][e2b-hosted]" 7200 LABELS slow)
set_property(TEST "E2B's SDKs by host names" "OCI images" PROPERTY FIXTURES_REQUIRED browser e2b)
set_property(TEST "A Debian guest" PROPERTY FIXTURES_REQUIRED browser e2b python)
ramet_suite("The README and the guides" "[slow][guides]" 7200 LABELS slow)
set_property(TEST "The README and the guides" PROPERTY FIXTURES_REQUIRED browser e2b python)

# With RAMET_TEST_S3, these run on that server in place of moto.
add_test(NAME "The S3 server installs" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rig/s3/run install)
set_tests_properties("The S3 server installs" PROPERTIES TIMEOUT 900 FIXTURES_SETUP s3 LABELS bucket)
ramet_suite("A node with a bucket" "[bucket]~[heirs]~[slow]" 1200 FIXTURES_REQUIRED s3 LABELS bucket)
ramet_suite("A cluster with a bucket" "[bucket][heirs]" 1200 FIXTURES_REQUIRED s3 LABELS bucket)
ramet_suite("A Debian guest comes back from the bucket" "[bucket][slow]" 3600 FIXTURES_REQUIRED s3 LABELS slow)

add_test(NAME "Playwright installs" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/console/check install)
set_tests_properties("Playwright installs" PROPERTIES TIMEOUT 900 FIXTURES_SETUP browser LABELS clients)
ramet_suite("The console is for administrators alone" "The console is for administrators alone" 900
  FIXTURES_REQUIRED browser LABELS clients)
ramet_suite("The console runs a cluster" "The console runs a cluster" 900 FIXTURES_REQUIRED browser LABELS clients)
ramet_suite("The console says what an outage hides" "The console says what an outage hides" 900
  FIXTURES_REQUIRED browser LABELS clients)

ramet_suite("Previews in another site's page" "[browser][previews]" 900 FIXTURES_REQUIRED browser LABELS clients)
add_test(NAME "Vite and Next install" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/console/check install-servers)
set_tests_properties("Vite and Next install" PROPERTIES TIMEOUT 900 FIXTURES_SETUP dev-servers LABELS slow)
ramet_suite("Vite and Next behind the gateway" "[slow][dev-servers]" 900 LABELS slow)
set_property(TEST "Vite and Next behind the gateway" PROPERTY FIXTURES_REQUIRED browser dev-servers)

add_test(NAME "Every feature check" COMMAND python3 ${PROJECT_SOURCE_DIR}/bench/features/run.py --timeout 3600)
set_tests_properties("Every feature check" PROPERTIES TIMEOUT 14400 COST 14400 LABELS slow)
