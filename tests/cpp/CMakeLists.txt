# Linked as a user's program is: with the shared library, and none of Tutti's internals.
add_executable(cpp_test headers_test.cpp)
target_link_libraries(cpp_test PRIVATE tutti::tutti tutti_test_support tutti_warnings
                                       GTest::gmock_main)
target_compile_options(cpp_test PRIVATE -O0)
add_test(NAME cpp_test COMMAND cpp_test --gtest_brief=1)
set_tests_properties(cpp_test PROPERTIES TIMEOUT 900)
