tutti_test(windows_test accesses_test.cpp faults_test.cpp)
target_link_libraries(windows_test PRIVATE tutti_test_support)
tutti_test_across_hosts(windows_test OneHost.*)
