# Warnings for the project's own code. None of them reaches a user's targets.
function(spool_set_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${SPOOL_WERROR}>:-Werror>)
  # GCC 12 sees overflows in small_vector's and std::string's inlined copies that cannot happen.
  target_compile_options(${target} PRIVATE
    $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overread -Wno-stringop-overflow -Wno-array-bounds -Wno-restrict>)
  # It takes sources that are compiled together for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  # Clang reports what libstdc++ 12 and Boost use inside their own templates. GCC still reports Spool's uses.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
endfunction()

# Parsing the standard library is most of a small file's compile time. The targets of a `group` have the same flags,
# so the first one precompiles it, with any further headers given, for all.
function(spool_precompile target group)
  get_property(first GLOBAL PROPERTY spool_precompiled_${group})
  if(first)
    target_precompile_headers(${target} REUSE_FROM ${first})
    return()
  endif()
  set_property(GLOBAL PROPERTY spool_precompiled_${group} ${target})
  target_precompile_headers(${target} PRIVATE
    <algorithm> <atomic> <boost/container/small_vector.hpp> <chrono> <cmath> <filesystem> <functional> <map> <memory>
    <mutex> <numeric> <optional> <ranges> <span> <sstream> <string> <variant> <vector> ${ARGN})
endfunction()

# Compiles library sources that see the public headers of the folders added so far, and adds them to `library`.
function(spool_add_objects target library private_headers)
  add_library(${target} OBJECT ${ARGN})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_include_directories(${target} PRIVATE ${private_headers} ${SPOOL_HEADER_FOLDERS})
  target_link_libraries(${target} PRIVATE
    Boost::headers hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB ${SPOOL_OPENMP_TARGET})
  # Without contraction, a multiply and an add fuse only where a kernel says so, on every instruction set alike.
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
  # A user's linker can drop each function that nothing calls, and a user's plugin exports none of them.
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  set_target_properties(${target} PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
  if(NOT BUILD_SHARED_LIBS)
    set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  endif()
  spool_set_warnings(${target})
  spool_compile_together(${target})
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# Gives a library its version and, if it is shared, the list of what it exports.
function(spool_version_library library)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${exports}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(BUILD_SHARED_LIBS)
    target_link_options(${library} PRIVATE LINKER:--version-script=${exports})
  endif()
endfunction()

# Shows a folder's public headers to users, and to the folders after it.
macro(spool_add_headers folder)
  list(APPEND SPOOL_HEADER_FOLDERS ${PROJECT_SOURCE_DIR}/${folder}/include)
  target_include_directories(spool PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${folder}/include>)
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(SPOOL_INTRINSICS <immintrin.h>)
endif()

# Adds one folder to the target `spool`, without the part that has a target of its own. Its objects are the target
# `spool_FOLDER`, with any SUFFIX. The sources that match EXTRAS are `spool_FOLDER_extras`, which the demo can do without.
function(spool_add_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "SUFFIX;EXTRAS" "")
  spool_add_headers(${folder})
  set(SPOOL_HEADER_FOLDERS ${SPOOL_HEADER_FOLDERS} PARENT_SCOPE)
  set(root ${PROJECT_SOURCE_DIR}/${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${root}/src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/mpi/")
  if(arg_EXTRAS)
    set(extras ${sources})
    list(FILTER extras INCLUDE REGEX ${arg_EXTRAS})
    list(FILTER sources EXCLUDE REGEX ${arg_EXTRAS})
    spool_add_objects(spool_${folder}_extras spool ${root}/src ${extras})
    spool_precompile(spool_${folder}_extras library)
  endif()
  set(target spool_${folder}${arg_SUFFIX})
  spool_add_objects(${target} spool ${root}/src ${sources})
  spool_precompile(${target} library <spool/detail/map.hpp> <spool/detail/op.hpp> <spool/detail/parallel.hpp>
                   <spool/detail/strided.hpp> <spool/factories.hpp> ${SPOOL_INTRINSICS})
endfunction()

# Makes the library `spool::NAME` from the sources in `folder`.
function(spool_add_component name folder)
  add_library(spool_${name})
  add_library(spool::${name} ALIAS spool_${name})
  target_link_libraries(spool_${name} PUBLIC spool PRIVATE ${ARGN})
  set_target_properties(spool_${name} PROPERTIES EXPORT_NAME ${name})
  spool_version_library(spool_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  spool_add_objects(spool_${name}_objects spool_${name} ${PROJECT_SOURCE_DIR}/${folder} ${sources})
  target_link_libraries(spool_${name}_objects PRIVATE ${ARGN})
endfunction()

# A program of the project's own, built on the public target.
function(spool_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE spool::spool)
  spool_set_warnings(${name})
endfunction()
