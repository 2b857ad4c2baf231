tutti_test(network_test context_test.cpp encryption_test.cpp hosts_test.cpp key_file_test.cpp
           news_test.cpp safety_test.cpp)
target_link_libraries(network_test PRIVATE tutti_test_support)
