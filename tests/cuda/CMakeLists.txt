tutti_test(cuda_test collectives_test.cpp costs_test.cpp faults_test.cpp gpu.cpp messages_test.cpp
           programs_test.cpp routes_test.cpp)
target_link_libraries(cuda_test PRIVATE tutti_test_support)
add_dependencies(cuda_test tutti_cuda_simulator)

if(TARGET tutti_cuda)
  add_dependencies(cuda_test tutti_cuda)
  get_target_property(log tutti_cuda PTXAS_LOG)
  list(JOIN TUTTI_CUDA_ARCHITECTURES "," architectures)
  add_test(NAME cuda_kernels_do_not_spill
           COMMAND ${CMAKE_COMMAND} -DLOG=${log} -DARCHITECTURES=${architectures}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/no_spills.cmake)
endif()
