find_program(CAPNP_COMPILER capnp REQUIRED)
find_program(PYTHON python3 REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/ramet/schema)

file(GLOB generators CONFIGURE_DEPENDS generate/*)
set(schemas agent annotations api console control emulated_host fleet git images machine messages nodes peer
  previews recipe records tenants)
list(TRANSFORM schemas REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/\\0.capnp" OUTPUT_VARIABLE copies)

foreach(name ${schemas})
  # Cap'n Proto 1.0 cancels a call only with an annotation that 0.9 doesn't know, so it is added to a copy.
  file(READ ${name}.capnp schema)
  if(CAPNP_VERSION VERSION_GREATER_EQUAL 1.0 AND name MATCHES "^(api|agent|console|control|peer|previews)$")
    string(APPEND schema "$Cxx.allowCancellation;\n")
  endif()
  file(CONFIGURE OUTPUT ${name}.capnp CONTENT "@schema@" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name}.capnp)

  set(output ${generated}/ramet/schema/${name}.capnp)
  add_custom_command(
    OUTPUT ${output}.c++ ${output}.h
    COMMAND ${CAPNP_COMPILER} compile -oc++:${generated}/ramet/schema ${name}.capnp
    DEPENDS ${copies}
    VERBATIM)
  if(name STREQUAL fleet)
    add_custom_command(
      OUTPUT ${output}.c++ APPEND
      COMMAND ${PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/generate/messages.py ${output}.h
      DEPENDS ${generators})
  endif()
  list(APPEND generated_sources ${output}.c++)
endforeach()

# Programs choose between Cap'n Proto's shared and static libraries, so this links neither.
ramet_library(ramet_schema *.cpp network/*.cpp rpc/*.cpp)
target_sources(ramet_schema PRIVATE ${generated_sources})
ramet_folder(ramet_schema schema)
target_include_directories(ramet_schema SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
