tutti_user_test(cpp_test headers_test.cpp)
target_link_libraries(cpp_test PRIVATE tutti::tutti tutti_test_support)
