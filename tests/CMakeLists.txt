find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# tutti_test(<name> <source>...) makes one GoogleTest program, which CTest runs whole.
function(tutti_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE tutti_objects tutti_warnings GTest::gmock_main)
  # Test code gains nothing from the time that optimising it takes.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(file ${folders})
  get_filename_component(folder ${file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
