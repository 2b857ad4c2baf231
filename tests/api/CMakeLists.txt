file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
tutti_test(api_test ${sources})
target_link_libraries(api_test PRIVATE tutti_test_support rapidcheck)
