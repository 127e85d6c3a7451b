# `cmake --install`: the library, its headers, a CMake package and a pkg-config file. All of them
# find each other by relative paths, so the prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(brolly::brolly ALIAS brolly)
target_include_directories(brolly INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
install(TARGETS brolly EXPORT brolly)
install(DIRECTORY include/brolly TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/brolly)
install(EXPORT brolly NAMESPACE brolly:: FILE brolly-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(brolly-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/brolly-config-version.cmake DESTINATION ${package_folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}
           OUTPUT_VARIABLE headers_from_library)
configure_file(${CMAKE_CURRENT_LIST_DIR}/brolly.pc.in brolly.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/brolly.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
