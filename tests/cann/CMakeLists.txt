tutti_user_test(cann_test constants.cpp ge_test.cpp hccl_test.cpp hosts_test.cpp lcal_test.cpp
                          hccl_config_test.cpp quantisation_test.cpp)
target_link_libraries(cann_test PRIVATE tutti::cann tutti_test_support)
# The reference for float16 reads the table of types.
target_include_directories(cann_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

if(NOT TUTTI_SANITIZE)
  add_test(NAME cann_headers_test
           COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/headers_test.sh
                   ${PROJECT_SOURCE_DIR}/compat/cann/include ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
endif()
add_test(NAME hccl_threads_example COMMAND hccl_threads 4)
set_tests_properties(hccl_threads_example PROPERTIES TIMEOUT 900)
