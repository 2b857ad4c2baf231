tutti_test(fused_test calls_test.cpp products_test.cpp)
target_link_libraries(fused_test PRIVATE tutti_test_support)
