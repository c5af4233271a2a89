find_package(Eigen3 CONFIG REQUIRED)

spool_add_program(spool_workloads workloads.cpp)
spool_add_program(spool_op_sweep ops.cpp)
spool_add_program(spool_model_sweep models.cpp)
spool_add_program(spool_derivatives derivatives.cpp)
spool_add_program(spool_signals signals.cpp)
spool_add_program(spool_neural_ode neural_ode.cpp)
spool_add_program(spool_scaling scaling.cpp)
spool_add_program(spool_compiled compiled.cpp)
spool_add_program(spool_tapes tapes.cpp)
spool_add_program(spool_scalars scalars.cpp)
target_link_libraries(spool_scalars PRIVATE Eigen3::Eigen)
spool_add_program(spool_scalars_compiled scalars.cpp)
target_link_libraries(spool_scalars_compiled PRIVATE Eigen3::Eigen)
spool_add_program(spool_model_sweep_compiled models.cpp)
spool_add_program(spool_derivatives_compiled derivatives.cpp)
foreach(sweep scalars model_sweep derivatives)
  target_compile_definitions(spool_${sweep}_compiled PRIVATE COMPILED)
endforeach()

find_path(SPOOL_CERES_INCLUDE_DIR ceres/jet.h)
if(SPOOL_CERES_INCLUDE_DIR)
  spool_add_program(spool_machine_code machine_code.cpp)
  target_include_directories(spool_machine_code SYSTEM PRIVATE ${SPOOL_CERES_INCLUDE_DIR})
  target_link_libraries(spool_machine_code PRIVATE Eigen3::Eigen)
endif()

add_custom_target(spool_benchmarks)
add_dependencies(spool_benchmarks spool_workloads spool_op_sweep spool_model_sweep spool_derivatives spool_scalars
                 spool_scalars_compiled spool_model_sweep_compiled spool_derivatives_compiled spool_signals
                 spool_neural_ode)

# The sweeps spend their time in the library.
foreach(sweep op_sweep model_sweep model_sweep_compiled)
  target_compile_options(spool_${sweep} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

file(GLOB sweeps CONFIGURE_DEPENDS sweeps/*.cmake)
foreach(sweep IN LISTS sweeps)
  include(${sweep})
endforeach()
