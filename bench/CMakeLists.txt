file(GLOB sweeps CONFIGURE_DEPENDS sweeps/*.cmake)
foreach(sweep IN LISTS sweeps)
  include(${sweep})
endforeach()
