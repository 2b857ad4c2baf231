tutti_test(base_test arena_test.cpp digest_test.cpp directory_test.cpp
           encoding_test.cpp settings_test.cpp)
target_link_libraries(base_test PRIVATE tutti_test_support)
