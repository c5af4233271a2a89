spool_add_program(spool_workloads workloads.cpp)
spool_add_program(spool_scaling scaling.cpp)

file(GLOB sweeps CONFIGURE_DEPENDS sweeps/*.cmake)
foreach(sweep IN LISTS sweeps)
  include(${sweep})
endforeach()
