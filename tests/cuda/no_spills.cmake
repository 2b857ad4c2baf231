# Fails unless ptxas says of every kernel, for every architecture, that it needs no local memory.
# A spill would slow the hot loops. A stack could make CUDA grow its pool of local memory at a launch,
# which waits for the peers' kernels.
file(READ ${LOG} log)
string(REPLACE "," ";" architectures ${ARCHITECTURES})
foreach(architecture ${architectures})
  foreach(kernel program_kernel message_kernel quantise_kernel convert_kernel)
    set(heading "function '[^']*${kernel}[^']*' for 'sm_${architecture}'\n[^\n]*\n")
    if(NOT log MATCHES "${heading} *([^\n]*)\n[^\n]*(Used [0-9]+ registers)")
      message(FATAL_ERROR "ptxas says nothing of ${kernel} for sm_${architecture} in ${LOG}")
    endif()
    message(STATUS "sm_${architecture} ${kernel}: ${CMAKE_MATCH_2}, ${CMAKE_MATCH_1}")
    if(NOT CMAKE_MATCH_1 STREQUAL "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
      message(FATAL_ERROR "${kernel} uses local memory on sm_${architecture}")
    endif()
  endforeach()
endforeach()
