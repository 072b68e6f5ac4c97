find_program(CAPNP_COMPILER capnp REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/ramet/schema)

foreach(name api agent control emulated_host machine messages records)
  set(output ${generated}/ramet/schema/${name}.capnp)
  add_custom_command(
    OUTPUT ${output}.c++ ${output}.h
    COMMAND ${CAPNP_COMPILER} compile -oc++:${generated}/ramet/schema ${name}.capnp
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${name}.capnp api.capnp
    VERBATIM)
  list(APPEND generated_sources ${output}.c++)
endforeach()

# Programs choose between Cap'n Proto's shared and static libraries, so this links neither.
add_library(ramet_schema STATIC ${generated_sources} connection.cpp error.cpp id.cpp size.cpp)
ramet_folder(ramet_schema)
target_include_directories(ramet_schema SYSTEM PUBLIC ${generated})
