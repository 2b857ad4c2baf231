tutti_user_test(atb_test atb_test.cpp products_test.cpp)
target_link_libraries(atb_test PRIVATE tutti::cann tutti_test_support)

add_test(NAME atb_graph_example COMMAND tutti_cli run -n 3 -- $<TARGET_FILE:atb_graph>)
set_tests_properties(atb_graph_example PROPERTIES TIMEOUT 900)
