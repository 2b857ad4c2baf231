tutti_user_test(acl_test basics_test.cpp capture_test.cpp memory_test.cpp mistakes_test.cpp
                         streams_test.cpp strict_test.cpp)
target_include_directories(acl_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(acl_test PRIVATE tutti::cann tutti_test_support)
