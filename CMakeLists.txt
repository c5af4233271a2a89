cmake_minimum_required(VERSION 3.22)
project(spool VERSION 0.1.0 DESCRIPTION "Reverse-mode automatic differentiation on a dynamic tape" LANGUAGES CXX)

option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_ONNX "Build spool::onnx, where ONNX and protobuf are found" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_MEDIA "Build spool::media, where its libraries are found" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_MPI "Build spool::mpi, where MPI is found" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_OPENMP "Run large kernels on threads, where OpenMP is found" ON)
option(SPOOL_UNITY "Compile several sources at a time, which shortens a full build" ON)
option(SPOOL_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_CXX_EXTENSIONS OFF)
  set(CMAKE_CXX_STANDARD 20)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Unity.cmake)

add_library(spool)
add_library(spool::spool ALIAS spool)
target_compile_features(spool PUBLIC cxx_std_20)
target_link_libraries(spool PUBLIC Boost::headers PRIVATE hwy::hwy ZLIB::ZLIB ${SPOOL_CSV_LIBRARY} ${SPOOL_UTF8PROC_LIBRARY}
                      ${SPOOL_ZIP_LIBRARY} Threads::Threads ${SPOOL_OPENMP_TARGET})
spool_version_library(spool)

# Each folder sees its own headers and those of the folders before it.
spool_add_folder(engine)
# The engine is compiled all at once, so that its hot paths inline.
get_target_property(sources spool_engine SOURCES)
list(FILTER sources EXCLUDE REGEX kernels)
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP engine)
# The engine moves handles about. GCC would load two pointers as one vector, which waits for the stores that wrote them.
set(single_pointers $<$<CXX_COMPILER_ID:GNU>:-fno-tree-slp-vectorize>)
target_compile_options(spool_engine PRIVATE ${single_pointers})
set_source_files_properties(ops/src/support/pointwise.cpp PROPERTIES COMPILE_OPTIONS "${single_pointers}")
spool_add_folder(codegen)
target_include_directories(spool_codegen SYSTEM PRIVATE ${SPOOL_XBYAK_INCLUDE_DIR})
# A user's Eigen may be built with other flags, so the library's copy has a namespace of its own.
set_source_files_properties(ops/src/linalg/eig.cpp PROPERTIES
                            COMPILE_DEFINITIONS "Eigen=SpoolEigen;EIGEN_DONT_PARALLELIZE;EIGEN_DONT_VECTORIZE")
spool_add_folder(ops EXTRAS "/fft/|/eig.cpp|/exponential.cpp")
target_link_libraries(spool_ops_extras PRIVATE Eigen3::Eigen)
# A short loop that straddles two cache lines loses a fifth of its speed, so an unrelated change could cost that.
foreach(part IN ITEMS ops ops_extras)
  target_compile_options(spool_${part} PRIVATE $<$<CONFIG:Release>:-falign-loops=64>)
endforeach()

# Formulas are hundreds of straight loops, and the products are unrolled already. -O3 would only copy them.
set_source_files_properties(ops/src/elementwise/kernels/formulas.cpp ops/src/support/kernels/gemm.cpp
                            ops/src/attention/kernels/attention.cpp ops/src/recurrent/kernels/recurrent.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# These only call other ops, or Eigen, which takes long to optimize.
set_source_files_properties(ops/src/fft/fourier.cpp ops/src/fft/spectrograms.cpp ops/src/linalg/exponential.cpp
                            ops/src/linalg/eig.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
spool_add_folder(transforms EXTRAS "/compile/|/diagnostics/")
spool_add_folder(solvers)
spool_add_folder(optim)
spool_add_folder(scalars SUFFIX _objects)  # spool_scalars is the benchmark.
spool_add_folder(nn)
# The linker asks for every library that an object names, so the formats that need one stay apart from the rest.
set_source_files_properties(io/src/idx.cpp io/src/npz.cpp io/src/pretrained.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
spool_add_folder(io)
target_include_directories(spool_io SYSTEM PRIVATE ${SPOOL_CSV_INCLUDE_DIR} ${SPOOL_UTF8PROC_INCLUDE_DIR} ${SPOOL_ZIP_INCLUDE_DIR})
spool_add_headers(onnx)
if(SPOOL_HAS_ONNX)
  spool_add_component(onnx onnx/src ${SPOOL_ONNX_LIBRARY} ${SPOOL_ONNX_PROTO_LIBRARY} protobuf::libprotobuf)
  target_include_directories(spool_onnx_objects SYSTEM PRIVATE ${SPOOL_ONNX_INCLUDE_DIR})
  target_compile_definitions(spool_onnx_objects PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx SPOOL_VERSION="${PROJECT_VERSION}")
  spool_precompile(spool_onnx_objects onnx)
  # Writing nodes and walking graphs is no hot path, and optimizing it fully would double the build.
  target_compile_options(spool_onnx_objects PRIVATE $<$<CONFIG:Release>:-O1>)
endif()
spool_add_folder(training)
# These only call the kernels or write them, so optimizing them fully would buy nothing but a longer build.
foreach(folder IN ITEMS codegen transforms transforms_extras solvers scalars_objects io)
  target_compile_options(spool_${folder} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()
foreach(folder IN ITEMS nn training)
  target_compile_options(spool_${folder} PRIVATE $<$<CONFIG:Release>:-O1 -finline-small-functions>)
endforeach()
spool_add_headers(media)
if(SPOOL_HAS_MEDIA)
  spool_add_component(media media/src ${SPOOL_SNDFILE_LIBRARY} ${SPOOL_VORBISFILE_LIBRARY} ZLIB::ZLIB)
  target_include_directories(spool_media_objects SYSTEM PRIVATE ${SPOOL_STB_INCLUDE_DIR} ${SPOOL_SNDFILE_INCLUDE_DIR})
endif()
if(SPOOL_HAS_MPI)
  spool_add_component(mpi training/src/mpi MPI::MPI_CXX)
endif()

include(cmake/Install.cmake)

if(SPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SPOOL_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
