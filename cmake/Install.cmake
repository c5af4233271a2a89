include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(TARGETS spool EXPORT spoolTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Each in a file of its own, so that a user of the core needs none of their dependencies.
foreach(component onnx media mpi)
  if(TARGET spool_${component})
    install(TARGETS spool_${component} EXPORT spool_${component}Targets)
    install(EXPORT spool_${component}Targets NAMESPACE spool:: DESTINATION ${package_folder})
  endif()
endforeach()
install(EXPORT spoolTargets NAMESPACE spool:: DESTINATION ${package_folder})

foreach(folder IN LISTS SPOOL_HEADER_FOLDERS)
  install(DIRECTORY ${folder}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} PATTERN detail EXCLUDE)
endforeach()
# Of the details, only those that public headers include. `tests/package/run installed` checks this list.
set(details ${CMAKE_INSTALL_INCLUDEDIR}/spool/detail)
foreach(name IN ITEMS array fail gradient_sum map marks nesting pool ref storage visit)
  install(FILES engine/include/spool/detail/${name}.hpp DESTINATION ${details})
endforeach()
foreach(name IN ITEMS calculus matrix_entry pages paths recorder)
  install(FILES scalars/include/spool/detail/${name}.hpp DESTINATION ${details})
endforeach()
install(DIRECTORY scalars/include/spool/detail/eigen DESTINATION ${details})

configure_package_config_file(cmake/spoolConfig.cmake.in spoolConfig.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfig.cmake ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake
        DESTINATION ${package_folder})

# The prefix is found from the file's own place, so an installation may move.
file(RELATIVE_PATH up_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
cmake_path(APPEND library_folder "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND header_folder "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
set(linked_with "")  # A shared library names these itself.
if(NOT BUILD_SHARED_LIBS)
  string(JOIN " " linked_with $<TARGET_LINKER_FILE:hwy::hwy> ${ZLIB_LIBRARIES} ${SPOOL_CSV_LIBRARY} ${SPOOL_UTF8PROC_LIBRARY}
         ${SPOOL_ZIP_LIBRARY} -pthread $<$<BOOL:${SPOOL_OPENMP_TARGET}>:${OpenMP_CXX_FLAGS}>)
endif()
configure_file(cmake/spool.pc.in spool.pc.in @ONLY)
file(GENERATE OUTPUT spool.pc INPUT ${PROJECT_BINARY_DIR}/spool.pc.in)
install(FILES ${PROJECT_BINARY_DIR}/spool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
