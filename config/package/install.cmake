# Ramet::actors, what `cmake --install` installs, and the two Debian packages.

set(here ${CMAKE_CURRENT_LIST_DIR})
set(made ${PROJECT_BINARY_DIR}/package)
set(public_schemas annotations api fleet git images nodes recipe tenants)

# A build that fetches Ramet sees the same few headers as one that finds it installed.
function(ramet_public_header root path)
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${made}/include/ramet/${folder})
  file(CREATE_LINK ${root}/${path} ${made}/include/ramet/${path} SYMBOLIC)
  install(FILES ${root}/${path} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ramet/${folder} COMPONENT dev)
endfunction()

foreach(header actors/fleet.h actors/protocol.h schema/message.h)
  ramet_public_header(${PROJECT_SOURCE_DIR} ${header})
endforeach()
foreach(name ${public_schemas})
  ramet_public_header(${PROJECT_SOURCE_DIR} schema/${name}.capnp)
  ramet_public_header(${PROJECT_BINARY_DIR}/generated/ramet schema/${name}.capnp.h)
endforeach()

add_library(ramet_public INTERFACE)
add_library(Ramet::actors ALIAS ramet_public)
set_target_properties(ramet_public PROPERTIES EXPORT_NAME actors)
target_compile_features(ramet_public INTERFACE cxx_std_20)
target_include_directories(ramet_public SYSTEM INTERFACE
  $<BUILD_INTERFACE:${made}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(ramet_public INTERFACE
  $<BUILD_INTERFACE:RAMET_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}">
  $<INSTALL_INTERFACE:RAMET_PROGRAMS="$<INSTALL_PREFIX>/bin">)
target_link_libraries(ramet_public INTERFACE $<LINK_ONLY:ramet_node> ${CAF_CORE_LIBRARY} PkgConfig::CAPNP)
add_dependencies(ramet_public ramet)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(${made}/RametConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
set(cmake_files ${CMAKE_INSTALL_LIBDIR}/cmake/Ramet)
install(TARGETS ramet_public ramet_actors ramet_api ramet_client ramet_cluster ramet_console ramet_layers ramet_node
                ramet_schema ramet_storage
        EXPORT RametTargets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/ramet COMPONENT dev)
install(EXPORT RametTargets NAMESPACE Ramet:: DESTINATION ${cmake_files} COMPONENT dev)
install(FILES ${here}/RametConfig.cmake ${here}/dependencies.cmake ${made}/RametConfigVersion.cmake
        DESTINATION ${cmake_files} COMPONENT dev)
install(DIRECTORY examples/embedding DESTINATION share/doc/libramet-dev/examples COMPONENT dev)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)
install(TARGETS ramet ramet-agent ramet-probe ramet-vmm DESTINATION bin)
install(TARGETS ramet-qemu-plugin DESTINATION lib/ramet)
install(DIRECTORY config/emulated-host config/images DESTINATION share/ramet USE_SOURCE_PERMISSIONS)
install(FILES config/ramet.toml ${here}/ramet.apparmor ${here}/userfaultfd.conf ${here}/vmm.nft DESTINATION share/ramet)
install(PROGRAMS ${here}/release-cgroup ${here}/suspend-vms DESTINATION share/ramet)
install(FILES CHANGELOG.md README.md  DESTINATION share/doc/ramet)
install(DIRECTORY docs DESTINATION share/doc/ramet)
install(FILES ${here}/completion.bash DESTINATION share/bash-completion/completions RENAME ramet)
install(FILES ${here}/completion.zsh DESTINATION share/zsh/vendor-completions RENAME _ramet)
install(FILES ${here}/completion.fish DESTINATION share/fish/vendor_completions.d RENAME ramet.fish)

add_custom_command(
  OUTPUT ${made}/ramet.1.gz
  COMMAND ramet man-page > ${made}/ramet.1
  COMMAND gzip --best --force --no-name ${made}/ramet.1
  DEPENDS ramet
  VERBATIM)
add_custom_target(ramet-man-page ALL DEPENDS ${made}/ramet.1.gz)
install(FILES ${made}/ramet.1.gz DESTINATION share/man/man1)

# The service is the package's alone, since it needs a user and fixed paths.
install(FILES ${here}/ramet.service ${here}/ramet-suspend.service
        DESTINATION /lib/systemd/system COMPONENT service EXCLUDE_FROM_ALL)
install(FILES config/ramet.toml DESTINATION /etc/ramet COMPONENT service EXCLUDE_FROM_ALL)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PACKAGE_CONTACT "The Ramet project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Debian VMs that fork while they run")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_COMPONENTS_ALL runtime service dev)
set(CPACK_COMPONENT_RUNTIME_GROUP node)
set(CPACK_COMPONENT_SERVICE_GROUP node)

set(CPACK_DEBIAN_NODE_PACKAGE_NAME ramet)
set(CPACK_DEBIAN_NODE_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_NODE_DESCRIPTION "The node, its VMM, the command line and the web console.")
set(CPACK_DEBIAN_NODE_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_NODE_PACKAGE_DEPENDS "adduser, bubblewrap, ca-certificates, cpio, debian-archive-keyring, e2fsprogs, git, \
init-system-helpers, mmdebstrap, nftables, openssh-client, openssl, procps, uidmap, xz-utils")
set(CPACK_DEBIAN_NODE_PACKAGE_RECOMMENDS qemu-system-x86)
set(CPACK_DEBIAN_NODE_PACKAGE_SUGGESTS etcd-server)
set(CPACK_DEBIAN_NODE_PACKAGE_CONTROL_EXTRA ${here}/conffiles ${here}/postinst ${here}/prerm ${here}/postrm)

set(CPACK_DEBIAN_DEV_PACKAGE_NAME libramet-dev)
set(CPACK_DEBIAN_DEV_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEV_DESCRIPTION "The actors as a library for CAF programs, and the API's schemas.")
list(JOIN ramet_dev_packages ", " dev_packages)
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "ramet (= ${PROJECT_VERSION}), ${dev_packages}")
include(CPack)
