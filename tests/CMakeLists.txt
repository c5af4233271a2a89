find_package(doctest 2.4 CONFIG REQUIRED)

# Tests spend their time in the library, so they are built for compile speed.
add_compile_options($<$<CONFIG:Release>:-O0>)

file(GLOB support CONFIGURE_DEPENDS support/*.cpp)
add_library(spool_test_support OBJECT ${support})
target_link_libraries(spool_test_support PUBLIC spool::spool doctest::doctest Eigen3::Eigen)
target_include_directories(spool_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(spool_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
spool_set_warnings(spool_test_support)
spool_precompile(spool_test_support tests <doctest/doctest.h>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

add_custom_target(spool_tests)

# One program for the tests of a folder, which run in this one.
function(spool_add_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    spool_add_program(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE spool_test_support ${ARGN})
    spool_precompile(test_${folder} tests)
    add_dependencies(spool_tests test_${folder})
    add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
endfunction()

foreach(folder engine ops optim nn io training contract)
  spool_add_tests(${folder})
endforeach()
if(TARGET spool::onnx)
  spool_add_tests(onnx spool::onnx)
endif()

file(GLOB sources CONFIGURE_DEPENDS conformance/*.cpp)
spool_add_program(spool_conformance ${sources})
target_link_libraries(spool_conformance PRIVATE nlohmann_json::nlohmann_json)
spool_precompile(spool_conformance conformance)
add_dependencies(spool_tests spool_conformance)

set(SPOOL_REFERENCE_DIR ${PROJECT_SOURCE_DIR}/../shared/reference CACHE PATH "Op cases to run, where they are present")
foreach(cases ops edges)
  if(EXISTS ${SPOOL_REFERENCE_DIR}/${cases}.jsonl)
    add_test(NAME conformance_${cases} COMMAND spool_conformance ${SPOOL_REFERENCE_DIR}/${cases}.jsonl)
  endif()
endforeach()
