# Much of a file's compile time goes into the same templates as its neighbours', so the sources of a folder are compiled
# together, and their private names must differ. A source that has a UNITY_GROUP already keeps it. One with "kernels" in
# its path stays alone, since it may include itself for each instruction set.
function(spool_compile_together target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPOOL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    get_source_file_property(group ${source} UNITY_GROUP)
    if(NOT group AND NOT path MATCHES kernels)
      cmake_path(GET path PARENT_PATH folder)
      string(MAKE_C_IDENTIFIER ${folder} group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
