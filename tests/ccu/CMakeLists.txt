tutti_user_test(ccu_test language_test.cpp mistakes_test.cpp ranks_test.cpp)
target_include_directories(ccu_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(ccu_test PRIVATE tutti::cann tutti_test_support)

add_test(NAME ccu_example COMMAND ccu_collectives 8)
set_tests_properties(ccu_example PROPERTIES TIMEOUT 900)
