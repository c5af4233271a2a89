find_package(Eigen3 CONFIG REQUIRED)
find_package(CLI11 2.1 CONFIG REQUIRED)

# Each file is one program of its name. Those in onnx/ and mpi/ need that target.
function(spool_add_examples folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    spool_add_program(${name} ${source})
    target_link_libraries(${name} PRIVATE CLI11::CLI11 Eigen3::Eigen nlohmann_json::nlohmann_json ${ARGN})
    target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  endforeach()
endfunction()

# Examples spend their time in the library, and CLI11 is slow to optimize.
add_compile_options($<$<CONFIG:Release>:-Og>)

spool_add_examples(.)
if(TARGET spool_onnx)
  spool_add_examples(onnx spool::onnx)
endif()
if(TARGET spool_mpi)
  spool_add_examples(mpi spool::mpi)
endif()

find_library(SPOOL_ONIGURUMA_LIBRARY onig)
find_path(SPOOL_ONIGURUMA_INCLUDE_DIR oniguruma.h)
if(SPOOL_ONIGURUMA_LIBRARY AND SPOOL_ONIGURUMA_INCLUDE_DIR)
  file(GLOB sources CONFIGURE_DEPENDS language_model/*.cpp)
  spool_add_program(language_model ${sources})
  target_link_libraries(language_model PRIVATE
    CLI11::CLI11 nlohmann_json::nlohmann_json ${SPOOL_ONIGURUMA_LIBRARY} ${SPOOL_UTF8PROC_LIBRARY})
  target_include_directories(language_model SYSTEM PRIVATE ${SPOOL_ONIGURUMA_INCLUDE_DIR} ${SPOOL_UTF8PROC_INCLUDE_DIR})
  spool_compile_together(language_model)
else()
  message(STATUS "Building without the example language_model: Oniguruma was not found")
endif()
