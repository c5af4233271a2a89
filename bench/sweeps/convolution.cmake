spool_add_program(spool_convolution_sweep ${CMAKE_CURRENT_LIST_DIR}/convolution.cpp)
