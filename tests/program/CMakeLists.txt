file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tutti_test(program_test ${sources})
target_link_libraries(program_test PRIVATE tutti_test_support)
target_compile_definitions(program_test PRIVATE TUTTI_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
