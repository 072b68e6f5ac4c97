cmake_minimum_required(VERSION 3.25)
project(Ramet VERSION 0.1.0 LANGUAGES C CXX ASM)

option(RAMET_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  # Optimized, but with assertions.
  set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra $<$<BOOL:${PROJECT_IS_TOP_LEVEL}>:-Werror>)
# GCC sees an uninitialized value in KJ's ready and cross-thread promises where there is none.
set(uses_kj_promises $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

include(GNUInstallDirs)
include(config/package/dependencies.cmake)

# Each folder is included as "ramet/FOLDER/...", through an include directory that shows that folder alone. So a
# target can include only the folders of the targets that it links.
function(ramet_folder target folder)
  get_filename_component(name ${folder} NAME)
  set(root ${PROJECT_BINARY_DIR}/include/${name})
  get_filename_component(parent ${root}/ramet/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${root}/ramet/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# A static library of the sources that match these patterns.
function(ramet_library target)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${target} STATIC ${sources})
endfunction()

# For the VMM, which must start quickly, and the agent, which runs on another Debian release than its builder.
add_library(ramet_static_runtime INTERFACE)
target_link_libraries(ramet_static_runtime INTERFACE
  -l:libcapnp-rpc.a -l:libcapnp.a -l:libkj-async.a -l:libkj.a Threads::Threads)
target_link_options(ramet_static_runtime INTERFACE -static-libstdc++ -static-libgcc -Wl,--gc-sections)

# The programs find the image recipes in ../share/ramet.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/config ${PROJECT_BINARY_DIR}/share/ramet SYMBOLIC)

add_subdirectory(schema)
add_subdirectory(storage)
add_subdirectory(vmm)
add_subdirectory(actors)
add_subdirectory(api)
add_subdirectory(cluster)
add_subdirectory(console)
add_subdirectory(node)
add_subdirectory(cli)
include(config/package/install.cmake)
if(RAMET_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples/embedding)
endif()
