tutti_test(tuning_test command_test.cpp library_test.cpp table_test.cpp threads_test.cpp)
target_link_libraries(tuning_test PRIVATE tutti_cli_parts tutti_test_support)
target_compile_definitions(tuning_test PRIVATE TUTTI_BIN_DIR="$<TARGET_FILE_DIR:tutti_cli>"
                           TUTTI_TUNING_SAMPLE="${CMAKE_CURRENT_SOURCE_DIR}/version1.tuning")
add_dependencies(tuning_test tutti_cli)
