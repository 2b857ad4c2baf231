add_executable(ccu_test language_test.cpp mistakes_test.cpp ranks_test.cpp)
target_include_directories(ccu_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(ccu_test PRIVATE tutti::cann tutti_test_support tutti_warnings
                                       GTest::gmock_main)
target_compile_options(ccu_test PRIVATE -O0)
add_test(NAME ccu_test COMMAND ccu_test --gtest_brief=1)

add_test(NAME ccu_example COMMAND ccu_collectives 8)
set_tests_properties(ccu_test ccu_example PROPERTIES TIMEOUT 900)
