# Part of Tutti's build, and also a project of its own that uses an installed Tutti.
cmake_minimum_required(VERSION 3.16)
project(tutti_examples C CXX)

if(NOT TARGET tutti::tutti)
  find_package(tutti 0.1 REQUIRED)
endif()

add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE tutti::tutti)

add_executable(recover recover.c)
target_link_libraries(recover PRIVATE tutti::tutti)
if(TARGET tutti_cli)
  add_test(NAME example_recover COMMAND tutti_cli run -n 4 --keep-going -- $<TARGET_FILE:recover>)
  set_tests_properties(example_recover PROPERTIES TIMEOUT 120
                       PASS_REGULAR_EXPRESSION "step 5: 3 ranks, sum 8")
endif()

add_executable(moe moe.c)
target_link_libraries(moe PRIVATE tutti::tutti)
if(TARGET tutti_cli)
  add_test(NAME example_moe COMMAND tutti_cli run -n 3 -- $<TARGET_FILE:moe>)
  set_tests_properties(example_moe PROPERTIES TIMEOUT 120
                       PASS_REGULAR_EXPRESSION "rank 2: token 0 went to experts 2 and 5, and became 4.5")
endif()

find_package(Threads REQUIRED)
foreach(example atb_graph hccl_threads)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tutti::cann Threads::Threads)
endforeach()

add_executable(ccu_collectives ccu/main.cpp)
target_link_libraries(ccu_collectives PRIVATE tutti::cann Threads::Threads)
add_executable(ccu_first_kernel ccu/first_kernel.cpp)
target_link_libraries(ccu_first_kernel PRIVATE tutti::cann Threads::Threads)

foreach(example conditional pipeline ring_all_reduce)
  add_executable(${example} ${example}.cpp)
  target_compile_features(${example} PRIVATE cxx_std_20)
  target_link_libraries(${example} PRIVATE tutti::tutti)
  if(TARGET tutti_cli)
    add_test(NAME example_${example} COMMAND tutti_cli run -n 3 -- $<TARGET_FILE:${example}>)
    set_tests_properties(example_${example} PROPERTIES TIMEOUT 120)
  endif()
endforeach()

if(TARGET tutti_cuda)
  add_executable(cuda_graph cuda_graph.c)
  target_include_directories(cuda_graph SYSTEM PRIVATE ${TUTTI_CUDA_INCLUDE})
  target_link_libraries(cuda_graph PRIVATE tutti::tutti ${TUTTI_CUDART} Threads::Threads
                                           ${CMAKE_DL_LIBS} rt stdc++)
  add_dependencies(cuda_graph tutti_cuda)
  add_test(NAME example_cuda_graph_without_a_device COMMAND cuda_graph)
  set_tests_properties(example_cuda_graph_without_a_device PROPERTIES TIMEOUT 120
                       ENVIRONMENT CUDA_VISIBLE_DEVICES=-1 PASS_REGULAR_EXPRESSION "Check nvidia-smi")
endif()

add_library(matmul_kernel MODULE launch/matmul_kernel.c)
target_link_libraries(matmul_kernel PRIVATE tutti::tutti)
add_executable(matmul_all_reduce launch/matmul_all_reduce.cpp)
target_link_libraries(matmul_all_reduce PRIVATE tutti::cann)
