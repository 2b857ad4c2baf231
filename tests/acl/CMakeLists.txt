tutti_user_test(acl_test basics_test.cpp)
target_link_libraries(acl_test PRIVATE tutti::cann tutti_test_support)
