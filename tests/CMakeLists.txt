find_package(GTest REQUIRED)
tutti_dependency(rapidcheck "" emil-e/rapidcheck a5724ea5b0b00147109b0605c377f1e54c353ba2)

# No test leaves a key in the home of whoever runs it.
set(key_file TUTTI_KEY_FILE=${PROJECT_BINARY_DIR}/tests/key)

# tutti_user_test(<name> <source>...) makes one GoogleTest program, which CTest runs whole. Like a
# user's program, it has none of Tutti's internals.
function(tutti_user_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tutti_warnings GTest::gmock_main)
  # Test code gains nothing from the time that optimising it takes.
  target_compile_options(${name} PRIVATE -O0)
  # Checking the tests' own pointers would take a third of their compile time.
  if(TUTTI_SANITIZE MATCHES "undefined")
    target_compile_options(${name} PRIVATE -fno-sanitize=null,alignment,vptr,pointer-overflow,object-size)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 ENVIRONMENT ${key_file})
endfunction()

# tutti_test(<name> <source>...) makes one that has them.
function(tutti_test name)
  tutti_user_test(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE tutti_objects)
endfunction()

# UCX has threads and memory hooks that the sanitizers cannot see into.
if(TUTTI_UCX_HEADERS AND NOT TUTTI_SANITIZE)
  set(test_ucx ON)
endif()
set(ucx_on_loopback UCX_TLS=tcp UCX_NET_DEVICES=lo UCX_LOG_LEVEL=fatal)
# These make hundreds of communicators, and each makes a UCX worker.
set(slow_with_ucx Property.*:Death.AtAnyMoment*:Disagreement.OnAnyArgument*)

# tutti_test_across_hosts(<name> [<pattern>...]) runs a program's tests again: with every rank on a
# host of its own, over each network transport, and with two ranks on each host, encrypted. The
# patterns name the tests that are about one host.
function(tutti_test_across_hosts name)
  list(JOIN ARGN ":" skipped)
  set(tcp TUTTI_TRANSPORT=tcp)
  set(pairs TEST_RANKS_PER_HOST=2 TUTTI_ENCRYPT=always)
  set(ucx TUTTI_TRANSPORT=ucx ${ucx_on_loopback})
  set(ways tcp)
  if(NOT TUTTI_SANITIZE)
    list(APPEND ways pairs)
  endif()
  if(test_ucx)
    list(APPEND ways ucx)
  endif()
  foreach(way ${ways})
    if(way STREQUAL "ucx")
      string(APPEND skipped ":${slow_with_ucx}")
    endif()
    add_test(NAME ${name}_${way} COMMAND ${name} --gtest_brief=1 --gtest_filter=-${skipped})
    set_tests_properties(${name}_${way} PROPERTIES TIMEOUT 900 ENVIRONMENT "${key_file};${${way}}")
  endforeach()
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
# Packaging gives a sanitizer nothing to find.
if(TUTTI_SANITIZE)
  list(FILTER folders EXCLUDE REGEX "/(gpu_check|install)/CMakeLists.txt$")
endif()
# Nor can the work of one thread race.
if(TUTTI_SANITIZE STREQUAL "thread")
  list(FILTER folders EXCLUDE REGEX "/(bootstrap|fuzz|kernels|program)/CMakeLists.txt$")
endif()
set(TUTTI_SKIP_FOLDERS "" CACHE STRING "Folders of tests that are not built, as a regular expression")
if(TUTTI_SKIP_FOLDERS)
  list(FILTER folders EXCLUDE REGEX "/(${TUTTI_SKIP_FOLDERS})/CMakeLists.txt$")
endif()
foreach(file ${folders})
  get_filename_component(folder ${file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
