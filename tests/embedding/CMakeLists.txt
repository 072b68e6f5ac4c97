# tests/actors/embedding_test.cpp builds this outside the checkout, against the installed package.
cmake_minimum_required(VERSION 3.25)
project(TwoProcesses LANGUAGES CXX)

if(NOT TARGET Ramet::actors)
  find_package(Ramet REQUIRED)
endif()
find_library(CAF_IO caf_io REQUIRED)

add_executable(two-processes two_processes.cpp)
target_link_libraries(two-processes PRIVATE Ramet::actors ${CAF_IO})
