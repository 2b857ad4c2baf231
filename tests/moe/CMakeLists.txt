tutti_test(moe_test calls_test.cpp programs_test.cpp property_test.cpp)
target_link_libraries(moe_test PRIVATE tutti_test_support)
