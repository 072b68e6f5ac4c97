cmake_minimum_required(VERSION 3.25)
project(Race LANGUAGES CXX)

set(RAMET_GIT "" CACHE STRING "Fetch Ramet from this git URL, in place of the installed package")
if(RAMET_GIT)
  include(FetchContent)
  FetchContent_Declare(Ramet GIT_REPOSITORY ${RAMET_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(Ramet)
elseif(NOT TARGET Ramet::actors)
  find_package(Ramet REQUIRED)
endif()

add_executable(race race.cpp)
target_link_libraries(race PRIVATE Ramet::actors)
