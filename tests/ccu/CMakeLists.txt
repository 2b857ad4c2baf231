tutti_user_test(ccu_test c_layer_test.cpp checks_test.cpp language_test.cpp mistakes_test.cpp
                         ranks_test.cpp right_programs_test.cpp)
# Some calls need it for their lines in reports.
target_compile_options(ccu_test PRIVATE -g1)
target_include_directories(ccu_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(ccu_test PRIVATE tutti::cann tutti_test_support)

# One client, built in the ways that users build theirs. Each is a library, so that they share no
# inline function.
foreach(level O0 O2)
  foreach(debug g g0)
    set(client ccu_client_${level}_${debug})
    add_library(${client} SHARED client.cpp)
    target_compile_options(${client} PRIVATE -${level} -${debug} -fvisibility=hidden)
    target_compile_definitions(${client} PRIVATE CLIENT=${client})
    target_link_libraries(${client} PRIVATE tutti::cann tutti_warnings)
    target_link_libraries(ccu_test PRIVATE ${client})
  endforeach()
endforeach()
target_compile_definitions(ccu_client_O2_g0 PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
target_compile_options(ccu_client_O0_g0 PRIVATE -std=c++14)
target_compile_definitions(ccu_test PRIVATE READS_DEBUG_INFORMATION=$<BOOL:${TUTTI_BACKTRACE}>)

add_test(NAME ccu_first_kernel COMMAND ccu_first_kernel)
add_test(NAME ccu_example COMMAND ccu_collectives 8)
set_tests_properties(ccu_first_kernel ccu_example PROPERTIES TIMEOUT 900)
