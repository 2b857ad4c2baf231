# Each dependency comes from the system if it is there, and from a pinned download if not.
include(FetchContent)
include(${CMAKE_CURRENT_LIST_DIR}/Autotools.cmake)

# The download's targets are built only as far as we need them, and its headers raise no warnings.
function(tutti_download package repository tag)
  message(STATUS "${package} is not installed, or too old: downloading ${tag} of ${repository}")
  foreach(setting ${ARGN})
    string(REPLACE "=" ";" pair ${setting})
    set(${pair} CACHE INTERNAL "")
  endforeach()
  # A subfolder that does not exist leaves adding it to us, which CMake 3.22 cannot be told otherwise.
  FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${tag}
                       SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${package})
  FetchContent_GetProperties(${package} SOURCE_DIR source BINARY_DIR binary)
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)  # CMake 4 refuses the older ones that some ask for
  add_subdirectory(${source} ${binary} EXCLUDE_FROM_ALL)
  set_property(DIRECTORY ${source} PROPERTY TUTTI_DOWNLOADED ON)
  # They come first, since the folder of another dependency may hold the version that is too old.
  get_directory_property(targets DIRECTORY ${source} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    include_directories(BEFORE SYSTEM $<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES>)
  endforeach()
endfunction()

# tutti_dependency(<package> <oldest version, or ""> <repository> <tag> [<option>=<value>...])
macro(tutti_dependency package version)
  find_package(${package} ${version} QUIET)
  if(NOT ${package}_FOUND)
    tutti_download(${package} ${ARGN})
  endif()
endmacro()

find_package(Threads REQUIRED)
tutti_dependency(fmt 9 fmtlib/fmt 9.1.0)
tutti_dependency(hwy 1.0.3 google/highway 1.0.3
                 HWY_ENABLE_TESTS=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_CONTRIB=OFF)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
tutti_dependency(nlohmann_json 3.10 nlohmann/json v3.11.2)
# Never downloaded: the system's gets its security updates.
find_package(OpenSSL 3 QUIET)
if(NOT OpenSSL_FOUND)
  message(FATAL_ERROR "Tutti needs OpenSSL 3 or later, with its headers (Debian: libssl-dev).")
endif()
tutti_autotools_dependency(hwloc hwloc>=2.1
  https://download.open-mpi.org/release/hwloc/v2.9/hwloc-2.9.0.tar.gz
  CONFIGURE --disable-io --disable-libxml2 --disable-libudev --disable-cairo
  FOLDERS hwloc include LINK m)

# For the command line alone.
tutti_dependency(CLI11 2.1 CLIUtils/CLI11 v2.1.2)
