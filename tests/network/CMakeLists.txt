tutti_test(network_test context_test.cpp hosts_test.cpp safety_test.cpp)
target_link_libraries(network_test PRIVATE tutti_test_support)
