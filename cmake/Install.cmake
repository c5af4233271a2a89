include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(TARGETS spool EXPORT spoolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Each in a file of its own, so that a user of the core needs neither's dependencies.
foreach(component onnx mpi)
  if(TARGET spool_${component})
    install(TARGETS spool_${component} EXPORT spool_${component}Targets)
    install(EXPORT spool_${component}Targets NAMESPACE spool:: DESTINATION ${package_folder})
  endif()
endforeach()
foreach(folder IN LISTS SPOOL_HEADER_FOLDERS)
  install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()
install(EXPORT spoolTargets NAMESPACE spool:: DESTINATION ${package_folder})

configure_package_config_file(cmake/spoolConfig.cmake.in spoolConfig.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
