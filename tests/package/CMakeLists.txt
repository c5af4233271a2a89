# A user's project. `run` copies it out of the checkout.
cmake_minimum_required(VERSION 3.22)
project(user CXX)

if(SPOOL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(spool GIT_REPOSITORY ${SPOOL_GIT_URL} GIT_TAG ${SPOOL_GIT_TAG})
  FetchContent_MakeAvailable(spool)
else()
  find_package(spool REQUIRED)
endif()

add_executable(train train.cpp)
target_link_libraries(train PRIVATE spool::spool)

if(EXISTS ${PROJECT_SOURCE_DIR}/contract)
  file(GLOB contracts contract/*.cpp)
  add_executable(contract ${contracts})
  set_property(SOURCE contract/tensor.cpp PROPERTY COMPILE_DEFINITIONS DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN)
  target_link_libraries(contract PRIVATE spool::onnx)
endif()

if(NATIVE_EIGEN)
  find_package(Eigen3 CONFIG REQUIRED)
  add_executable(native_eigen native_eigen.cpp)
  target_link_libraries(native_eigen PRIVATE spool::spool Eigen3::Eigen)
  target_compile_options(native_eigen PRIVATE -march=native)
endif()
