find_package(Eigen3 CONFIG REQUIRED)

spool_add_program(spool_workloads workloads.cpp)
spool_add_program(spool_op_sweep ops.cpp)
spool_add_program(spool_model_sweep models.cpp)
spool_add_program(spool_derivatives derivatives.cpp)
spool_add_program(spool_scaling scaling.cpp)
spool_add_program(spool_tapes tapes.cpp)
spool_add_program(spool_scalars scalars.cpp)
target_link_libraries(spool_scalars PRIVATE Eigen3::Eigen)

add_custom_target(spool_benchmarks)
add_dependencies(spool_benchmarks spool_workloads spool_op_sweep spool_model_sweep spool_derivatives spool_scalars)

# The sweeps spend their time in the library.
foreach(sweep op model)
  target_compile_options(spool_${sweep}_sweep PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

file(GLOB sweeps CONFIGURE_DEPENDS sweeps/*.cmake)
foreach(sweep IN LISTS sweeps)
  include(${sweep})
endforeach()
