cmake_minimum_required(VERSION 3.22)
# include/tutti/tutti.h has the version too, and install_test compares them.
project(tutti VERSION 0.1.0 DESCRIPTION "Collective communication" LANGUAGES C CXX)

option(TUTTI_BUILD_TESTS "Build the tests, the benchmarks and the examples" OFF)
set(TUTTI_WERROR OFF CACHE STRING "Treat warnings as errors: ON, OFF, or AUTO for CI's compiler alone")
set(TUTTI_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
add_subdirectory(cli)
if(SKBUILD)
  add_subdirectory(python)
else()
  add_subdirectory(compat/cann)
  include(cmake/Install.cmake)
endif()

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  if(NOT TUTTI_SANITIZE)
    add_subdirectory(bench)
  endif()
endif()

include(cmake/Unity.cmake)
