# Uses the public API alone. The program that links it supplies the library.
add_library(tutti_test_support STATIC calls.cpp ranks.cpp trial.cpp)
target_include_directories(tutti_test_support PUBLIC ${PROJECT_SOURCE_DIR}/include ..)
target_link_libraries(tutti_test_support PUBLIC GTest::gtest Threads::Threads PRIVATE tutti_warnings)
target_compile_options(tutti_test_support PRIVATE -O1)
# The reference reads the table of types.
target_include_directories(tutti_test_support PRIVATE ${PROJECT_SOURCE_DIR}/src)
# GCC takes `if (x) EXPECT_EQ(a, b);` for ambiguous, because the macro holds an else.
target_compile_options(tutti_test_support PUBLIC -Wno-dangling-else)
