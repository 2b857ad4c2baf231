option(TUTTI_FUZZ "Build the libFuzzer targets, which need clang" OFF)
set(targets formats.cpp frames.cpp messages.cpp setup.cpp)

tutti_test(fuzz_replay_test replay_test.cpp ${targets})
target_link_libraries(fuzz_replay_test PRIVATE tutti_cli_parts)
target_compile_definitions(fuzz_replay_test
  PRIVATE TUTTI_FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")

if(NOT TUTTI_FUZZ)
  # Never built: it gives the linter this file's flags.
  add_library(fuzz_main OBJECT EXCLUDE_FROM_ALL main.cpp)
  target_include_directories(fuzz_main PRIVATE ..)
  return()
endif()

# The folders that hold parsers are compiled again, with coverage.
get_target_property(parsers tutti_objects SOURCES)
list(FILTER parsers INCLUDE REGEX
     "/src/(base|bootstrap|context|topology|program|algorithms|transport|comm/(membership/membership|recorder/trace_format|messages/)|tasks/launch/(args_format|description))")
list(FILTER parsers EXCLUDE REGEX "/src/transport/ucx/|pmix")
list(APPEND parsers ${PROJECT_SOURCE_DIR}/src/bootstrap/pmi_store_no_pmix.cpp)
# A program's reader asks only which kernels there are, and messages only copy.
set(kernels copy.cpp reduce.cpp reduce_scalar.cpp widen.cpp)
list(TRANSFORM kernels PREPEND ${PROJECT_SOURCE_DIR}/src/kernels/)
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "-O0;-g0;-fno-sanitize=all;-DHWY_COMPILE_ONLY_STATIC")

add_executable(tutti_fuzz main.cpp ${targets} ${parsers} ${kernels}
                          ${PROJECT_SOURCE_DIR}/cli/check/layout.cpp
                          ${PROJECT_SOURCE_DIR}/cli/inspect/segment.cpp)
target_include_directories(tutti_fuzz PRIVATE .. ${PROJECT_SOURCE_DIR}/include
                                              ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(tutti_fuzz PRIVATE fmt::fmt hwy::hwy OpenSSL::SSL hwloc::hwloc
                                         nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(tutti_fuzz PRIVATE _GLIBCXX_ASSERTIONS)
target_compile_options(tutti_fuzz PRIVATE -fsanitize=fuzzer)
target_link_options(tutti_fuzz PRIVATE -fsanitize=fuzzer)
