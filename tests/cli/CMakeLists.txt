tutti_test(cli_test run_test.cpp bench_test.cpp show_test.cpp table_test.cpp tutorial_test.cpp)
target_link_libraries(cli_test PRIVATE tutti_cli_parts)
target_compile_definitions(cli_test PRIVATE TUTTI_BIN_DIR="$<TARGET_FILE_DIR:tutti_cli>")
add_dependencies(cli_test tutti_cli ring_all_reduce)

tutti_test(observing_test gpu_test.cpp inspect_test.cpp trace_test.cpp)
target_link_libraries(observing_test PRIVATE tutti_cli_parts tutti_test_support)
target_compile_definitions(observing_test PRIVATE TUTTI_BIN_DIR="$<TARGET_FILE_DIR:tutti_cli>"
                           TUTTI_SAMPLE_TRACES="${CMAKE_CURRENT_SOURCE_DIR}/traces_version1")
add_dependencies(observing_test tutti_cli tutti_cuda_simulator)
