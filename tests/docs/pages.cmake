# Turns the C++ blocks of the documentation into programs.
#
# A block with a `main` is a program by itself. One that opens with a struct or a function stands at the top of its
# page's namespace. The others follow each other in one test case, which runs in an empty folder.
#
# A comment after a line that prints is what it prints, spaces and line ends aside, and the test compares the two.

file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
list(APPEND pages ${PROJECT_SOURCE_DIR}/README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

set(code "")
foreach(page IN LISTS pages)
  cmake_path(RELATIVE_PATH page BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE title)
  string(MAKE_C_IDENTIFIER ${title} name)
  set(definitions "")
  set(statements "")
  set(closing "")
  file(READ ${page} rest)
  while(rest MATCHES "```cpp\n([^`]*(`[^`]+)*)```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(rest "${CMAKE_MATCH_3}")
    if(block MATCHES "int main\\(")
      set(component "")
      if(block MATCHES "<spool/(mpi|onnx).hpp>")
        set(component spool::${CMAKE_MATCH_1})
      endif()
      if(NOT component OR TARGET ${component})
        file(CONFIGURE OUTPUT ${name}.cpp CONTENT "${block}" @ONLY)
        spool_add_program(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
        target_link_libraries(${name} PRIVATE ${component})
        add_dependencies(spool_tests ${name})
      endif()
    elseif(block MATCHES "^ *(struct |Tensor [a-z_]+\\(const )")
      string(APPEND definitions "${block}")
    else()
      string(REGEX REPLACE "(std::c(out|err) << [^\n]*;) +// ([^\n]*)" "{ const testing::Prints prints(R\"~(\\3)~\"); \\1 }"
             block "${block}")
      string(APPEND statements "{\n${block}")
      string(APPEND closing "}")
    endif()
  endwhile()
  if(NOT "${definitions}${statements}" STREQUAL "")
    string(APPEND code "namespace ${name} {\n${definitions}void run() {\n${statements}${closing}\n}\n"
                       "TEST_CASE(\"${title}\") { CHECK_NOTHROW(testing::in_empty_folder(run)); }\n}\n")
  endif()
endforeach()

file(CONFIGURE OUTPUT docs.cpp CONTENT "#include \"docs/preamble.hpp\"\n${code}" @ONLY)
spool_add_program(test_docs ${CMAKE_CURRENT_BINARY_DIR}/docs.cpp)
target_link_libraries(test_docs PRIVATE spool_test_support spool::onnx spool::media)
target_compile_options(test_docs PRIVATE -Wno-unused)
add_dependencies(spool_tests test_docs)
add_test(NAME docs COMMAND test_docs)
add_test(NAME readme COMMAND README_md)
set_tests_properties(readme PROPERTIES PASS_REGULAR_EXPRESSION "^loss 0\\.00")
