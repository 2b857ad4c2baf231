tutti_user_test(atb_test atb_test.cpp builder_test.cpp elewise_test.cpp memory_test.cpp
                         products_test.cpp)
target_link_libraries(atb_test PRIVATE tutti::cann tutti_test_support)
# The reference for float16 reads the table of types.
target_include_directories(atb_test PRIVATE ${PROJECT_SOURCE_DIR}/src)

add_executable(old_abi_client old_abi_client.cpp)
target_compile_options(old_abi_client PRIVATE -O0 -U_GLIBCXX_USE_CXX11_ABI -D_GLIBCXX_USE_CXX11_ABI=0)
target_link_libraries(old_abi_client PRIVATE tutti::cann tutti_warnings Threads::Threads)
add_test(NAME old_abi_client COMMAND old_abi_client)
set_tests_properties(old_abi_client PROPERTIES TIMEOUT 900 ENVIRONMENT ${key_file})

add_test(NAME atb_graph_example COMMAND tutti_cli run -n 3 -- $<TARGET_FILE:atb_graph>)
set_tests_properties(atb_graph_example PROPERTIES TIMEOUT 900)
