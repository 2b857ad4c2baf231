# Linked with the shared library, as the plug-in that it loads is.
add_library(launch_plugin MODULE plugin.c)
target_link_libraries(launch_plugin PRIVATE tutti::tutti tutti_warnings)

tutti_user_test(launch_test formats_test.cpp run_test.cpp)
add_dependencies(launch_test launch_plugin)
target_link_libraries(launch_test PRIVATE tutti::tutti tutti_test_support ${CMAKE_DL_LIBS})
target_compile_definitions(launch_test PRIVATE PLUGIN="$<TARGET_FILE:launch_plugin>"
                                               SAMPLE="${CMAKE_CURRENT_SOURCE_DIR}/version1.bin")

# One process builds and saves each list, and three others load and run it.
foreach(server aicpu ccu)
  add_test(NAME matmul_${server}_save COMMAND matmul_all_reduce ${server} ${server}.bin)
  add_test(NAME matmul_${server}_run
           COMMAND tutti_cli run -n 3 -- $<TARGET_FILE:matmul_all_reduce> run ${server}.bin
                   $<TARGET_FILE:matmul_kernel>)
  set_tests_properties(matmul_${server}_save PROPERTIES FIXTURES_SETUP ${server}_list)
  set_tests_properties(matmul_${server}_run PROPERTIES FIXTURES_REQUIRED ${server}_list TIMEOUT 120)
endforeach()
