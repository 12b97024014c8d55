# The installed package that find_package(gunwale) finds.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gunwale)

install(TARGETS gunwale EXPORT gunwale-targets)
install(DIRECTORY include/gunwale TYPE INCLUDE)
install(EXPORT gunwale-targets NAMESPACE gunwale:: DESTINATION ${package_dir})

configure_package_config_file(cmake/gunwale-config.cmake.in gunwale-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(gunwale-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/gunwale-config.cmake
              ${PROJECT_BINARY_DIR}/gunwale-config-version.cmake
        DESTINATION ${package_dir})
