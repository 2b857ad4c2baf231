# Each dependency comes from the system if it is there, and from a pinned download if not.
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/Autotools.cmake)

# tutti_dependency(<package> <version> <repository> <tag> [<option>=<value>...])
macro(tutti_dependency package version repository tag)
  find_package(${package} ${version} QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} is not installed: downloading ${tag} of ${repository}")
    foreach(setting ${ARGN})
      string(REPLACE "=" ";" pair ${setting})
      set(${pair} CACHE INTERNAL "")
    endforeach()
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${tag}
                         GIT_SHALLOW ON)
    FetchContent_GetProperties(${package})
    FetchContent_Populate(${package})
    string(TOLOWER ${package} lower)
    add_subdirectory(${${lower}_SOURCE_DIR} ${${lower}_BINARY_DIR} EXCLUDE_FROM_ALL SYSTEM)
  endif()
endmacro()

find_package(Threads REQUIRED)
tutti_dependency(fmt 9 fmtlib/fmt 9.1.0)
tutti_dependency(hwy 1.0.3 google/highway 1.0.3
                 HWY_ENABLE_TESTS=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_CONTRIB=OFF)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
tutti_dependency(nlohmann_json 3.11 nlohmann/json v3.11.2)
tutti_autotools_dependency(sodium libsodium>=1.0.18
  https://github.com/jedisct1/libsodium/releases/download/1.0.20-RELEASE/libsodium-1.0.20.tar.gz
  FOLDERS src)

# For the command line alone.
tutti_dependency(CLI11 2.1 CLIUtils/CLI11 v2.1.2)
tutti_autotools_dependency(hwloc hwloc>=2.1
  https://download.open-mpi.org/release/hwloc/v2.9/hwloc-2.9.0.tar.gz
  CONFIGURE --disable-io --disable-libxml2 --disable-libudev --disable-cairo
  FOLDERS hwloc include LINK m)
