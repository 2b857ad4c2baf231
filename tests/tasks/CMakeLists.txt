tutti_test(tasks_test graph_test.cpp stream_test.cpp suspension_test.cpp timeout_test.cpp wrapper_test.cpp)
target_link_libraries(tasks_test PRIVATE tutti_test_support)
