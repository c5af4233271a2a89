# Fails if a public op has no row in the table of ops: if neither a test case that calls `check_ops` nor the
# helpers above it mention the op.
cmake_minimum_required(VERSION 3.22)
set(root ${CMAKE_CURRENT_LIST_DIR}/../..)

set(rows "")
file(GLOB_RECURSE tests ${root}/tests/ops/*.cpp ${root}/tests/engine/*.cpp)
foreach(test IN LISTS tests)
  file(READ ${test} text)
  # Only code counts, so comments and strings go. Semicolons and brackets would split CMake's list.
  if(NOT text MATCHES "check_ops\\(")
    continue()
  endif()
  string(REGEX REPLACE "//[^\n]*|\"[^\"\n]*\"|[][;\\]" " " text "${text}")
  string(REPLACE "\nTEST_CASE" ";" blocks "${text}")
  list(POP_FRONT blocks helpers)
  list(FILTER blocks INCLUDE REGEX "check_ops\\(")
  string(APPEND rows " ${helpers} ${blocks}")
endforeach()

file(GLOB headers ${root}/ops/include/spool/ops/*.hpp ${root}/engine/include/spool/basic_ops.hpp
     ${root}/ops/include/spool/fft.hpp)
set(missing "")
set(count 0)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "\n(inline )?[A-Za-z:<>]+&? [a-z_0-9]+\\(" declarations "${text}")
  list(FILTER declarations EXCLUDE REGEX "^\nbool ")  # Those give no tensor.
  list(FILTER declarations EXCLUDE REGEX "(_window|freq|_bank)\\($")  # Those take none.
  foreach(declaration IN LISTS declarations)
    string(REGEX MATCH "([a-z_0-9]+)\\($" name "${declaration}")
    set(name ${CMAKE_MATCH_1})
    math(EXPR count "${count} + 1")
    if(NOT rows MATCHES "[^a-z_0-9.]${name}[^a-z_0-9]")
      list(APPEND missing ${name})
    endif()
  endforeach()
endforeach()

list(REMOVE_DUPLICATES missing)
if(missing OR count EQUAL 0)
  message(FATAL_ERROR "Of ${count} public ops, these have no row in a check_ops table: ${missing}")
endif()
message(STATUS "Each of ${count} public ops has a row")
