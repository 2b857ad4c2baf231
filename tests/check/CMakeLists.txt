tutti_test(check_test faults_test.cpp launch_test.cpp mutation_test.cpp placed_test.cpp
           random_test.cpp scale_test.cpp tree_test.cpp)
target_link_libraries(check_test PRIVATE tutti_test_support tutti_cli_parts)
target_compile_definitions(check_test PRIVATE TUTTI_BIN_DIR="$<TARGET_FILE_DIR:tutti_cli>"
                                              TUTTI_TESTS_DIR="${PROJECT_SOURCE_DIR}/tests")
add_dependencies(check_test tutti_cli)

if(NOT TUTTI_SANITIZE)
  add_test(NAME check_all COMMAND tutti_cli check --all)
endif()
