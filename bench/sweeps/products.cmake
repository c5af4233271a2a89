# The matrix-product kernel beside Eigen and OpenBLAS. Without OpenBLAS there is no target.
if(BUILD_SHARED_LIBS)
  return()  # A shared library hides the kernel.
endif()
find_library(SPOOL_OPENBLAS_LIBRARY openblas)
find_path(SPOOL_OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas)
if(NOT SPOOL_OPENBLAS_LIBRARY OR NOT SPOOL_OPENBLAS_INCLUDE_DIR)
  message(STATUS "OpenBLAS not found: skipping spool_product_sweep")
  return()
endif()

set(eigen_products ${CMAKE_CURRENT_LIST_DIR}/eigen_products.cpp)
spool_add_program(spool_product_sweep ${CMAKE_CURRENT_LIST_DIR}/products.cpp ${eigen_products})
target_include_directories(spool_product_sweep PRIVATE ${PROJECT_SOURCE_DIR}/ops/src)
target_include_directories(spool_product_sweep SYSTEM PRIVATE ${SPOOL_OPENBLAS_INCLUDE_DIR})
target_link_libraries(spool_product_sweep PRIVATE Eigen3::Eigen ${SPOOL_OPENBLAS_LIBRARY})
# Under a name of its own, this Eigen cannot be merged with one that was built for another instruction set.
# GCC 12 warns about its own AVX-512 intrinsics.
set_source_files_properties(${eigen_products} PROPERTIES
  COMPILE_OPTIONS "-march=native;-Wno-uninitialized;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>"
  COMPILE_DEFINITIONS Eigen=NativeEigen)
