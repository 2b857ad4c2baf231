tutti_test(quantised_test arithmetic_test.cpp calls_test.cpp)
target_link_libraries(quantised_test PRIVATE tutti_test_support rapidcheck)
# The references go over millions of values.
set_source_files_properties(arithmetic_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
