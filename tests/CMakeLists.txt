find_package(Eigen3 CONFIG REQUIRED)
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

# One program for the tests of a folder.
function(spool_add_test_program folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  spool_add_program(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE spool_test_support ${ARGN})
  spool_precompile(test_${folder} tests)
  spool_compile_together(test_${folder})
  list(FILTER sources INCLUDE REGEX "/contract[^/]*(/[^/]*)?$")  # Each file of the contract stands alone.
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  add_dependencies(spool_tests test_${folder})
endfunction()

function(spool_add_tests folder)
  spool_add_test_program(${folder} ${ARGN})
  add_test(NAME ${folder} COMMAND test_${folder} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

if(NOT BUILD_SHARED_LIBS)  # These call what a shared library hides.
  spool_add_tests(engine)
  spool_add_tests(codegen)
endif()
foreach(folder ops solvers optim scalars nn training contract)
  spool_add_tests(${folder})
endforeach()
add_test(NAME op_rows COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/ops/rows.cmake)
spool_add_tests(transforms nlohmann_json::nlohmann_json)
spool_add_tests(io ZLIB::ZLIB)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_compile_definitions(spool_test_support PUBLIC SPOOL_SANITIZED)
endif()

if(TARGET spool::onnx)
  find_package(rapidcheck CONFIG REQUIRED)
  spool_add_tests(onnx spool::onnx)
  spool_add_tests(properties spool::onnx rapidcheck)
endif()
if(TARGET spool::media)
  spool_add_tests(media spool::media)
endif()
if(TARGET spool::onnx AND TARGET spool::media)
  include(docs/pages.cmake)
endif()

if(TARGET spool::mpi)
  spool_add_test_program(mpi spool::mpi MPI::MPI_CXX)
  foreach(ranks 2 3)
    add_test(NAME mpi_${ranks} COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} $<TARGET_FILE:test_mpi>)
    # On this machine alone, whoever runs it. Open MPI keeps its memory to the end.
    set_tests_properties(mpi_${ranks} PROPERTIES TIMEOUT 120 ENVIRONMENT
      "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1;\
OMPI_MCA_btl=self,vader;OMPI_MCA_pml=ob1;OMPI_MCA_oob_tcp_if_include=lo;OMPI_MCA_plm=isolated;\
OMPI_MCA_mpi_yield_when_idle=1;ASAN_OPTIONS=detect_leaks=0")
  endforeach()
endif()

# tests/package/run builds these outside the checkout. This target only shows them to clang-tidy.
file(GLOB sources CONFIGURE_DEPENDS package/train.cpp package/plugin*.cpp package/programs/*.cpp)
add_library(spool_package_programs OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(spool_package_programs PRIVATE spool::spool)

file(GLOB sources CONFIGURE_DEPENDS conformance/*.cpp)
spool_add_program(spool_conformance ${sources})
target_link_libraries(spool_conformance PRIVATE nlohmann_json::nlohmann_json)
spool_compile_together(spool_conformance)
add_dependencies(spool_tests spool_conformance)

set(SPOOL_REFERENCE_DIR ${PROJECT_SOURCE_DIR}/../shared/reference CACHE PATH "Op cases to run, where they are present")

# A test that needs a file of the references. Without that, CTest lists it as skipped.
function(spool_add_reference_test name file)
  if(EXISTS ${SPOOL_REFERENCE_DIR}/${file})
    add_test(NAME ${name} COMMAND ${ARGN})
  else()
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: there is no ${SPOOL_REFERENCE_DIR}/${file}")
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped")
  endif()
endfunction()

target_compile_definitions(spool_test_support PUBLIC SPOOL_REFERENCE_DIR="${SPOOL_REFERENCE_DIR}")
spool_add_reference_test(large_npz large.npz test_io --no-skip "--test-case=an npz past 2 GiB*")

foreach(cases ops edges)
  spool_add_reference_test(conformance_${cases} ${cases}.jsonl spool_conformance ${SPOOL_REFERENCE_DIR}/${cases}.jsonl)
endforeach()

if(TARGET spool::onnx)
  spool_add_program(spool_onnx_conformance onnx_conformance/main.cpp)
  target_link_libraries(spool_onnx_conformance PRIVATE spool::onnx)
  add_dependencies(spool_tests spool_onnx_conformance)
  spool_add_reference_test(conformance_models models test_onnx --no-skip "--test-case=PyTorch's exports*")
  foreach(cases onnx-node onnx-node-more)
    spool_add_reference_test(unpack_${cases} ${cases}.tar.xz ${CMAKE_COMMAND} -E tar xf ${SPOOL_REFERENCE_DIR}/${cases}.tar.xz)
    set_tests_properties(unpack_${cases} PROPERTIES FIXTURES_SETUP onnx_cases RESOURCE_LOCK onnx_cases)
  endforeach()
  spool_add_reference_test(conformance_onnx onnx-node.tar.xz spool_onnx_conformance node)
  set_tests_properties(conformance_onnx PROPERTIES FIXTURES_REQUIRED onnx_cases)

  add_library(spool_export_cases OBJECT export_cases/layers.cpp export_cases/ops.cpp)
  spool_set_warnings(spool_export_cases)
  target_link_libraries(spool_export_cases PUBLIC spool::onnx)
  spool_add_program(spool_interop interop/main.cpp)
  spool_add_program(spool_fuzz_seeds fuzz/seeds.cpp)
  foreach(program test_onnx spool_interop spool_fuzz_seeds)
    target_link_libraries(${program} PRIVATE spool_export_cases)
  endforeach()
endif()

if(TARGET spool::onnx AND TARGET spool::media)
  # Every build compiles the fuzz targets. Only Clang can link them.
  add_library(spool_fuzz_targets OBJECT fuzz/targets.cpp)
  target_link_libraries(spool_fuzz_targets PUBLIC spool::onnx spool::media)
  spool_set_warnings(spool_fuzz_targets)
  if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    add_executable(spool_fuzz)
    target_link_libraries(spool_fuzz PRIVATE spool_fuzz_targets -fsanitize=fuzzer)
  endif()
endif()
