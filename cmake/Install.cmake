include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(TARGETS spool EXPORT spoolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(folder IN LISTS SPOOL_HEADER_FOLDERS)
  install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(EXPORT spoolTargets NAMESPACE spool:: DESTINATION ${package_folder})

configure_package_config_file(cmake/spoolConfig.cmake.in spoolConfig.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake
        DESTINATION ${package_folder})
