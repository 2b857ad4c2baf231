# Defines hwloc::hwloc. hwloc has no CMake package, and builds with configure and make.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.1)
endif()
if(hwloc_FOUND)
  add_library(hwloc::hwloc ALIAS PkgConfig::hwloc)
  return()
endif()

message(STATUS "hwloc is not installed: the build will download 2.9.0")
include(ExternalProject)
set(hwloc_prefix ${PROJECT_BINARY_DIR}/_deps/hwloc)
ExternalProject_Add(hwloc_build
  URL https://download.open-mpi.org/release/hwloc/v2.9/hwloc-2.9.0.tar.gz
  DOWNLOAD_EXTRACT_TIMESTAMP ON
  PREFIX ${hwloc_prefix}
  CONFIGURE_COMMAND <SOURCE_DIR>/configure --prefix=${hwloc_prefix} --libdir=${hwloc_prefix}/lib
                    --enable-static --disable-shared --with-pic --disable-io --disable-libxml2
                    --disable-libudev --disable-cairo
  BUILD_COMMAND make -C hwloc
  INSTALL_COMMAND make -C hwloc install COMMAND make -C include install
  BUILD_BYPRODUCTS ${hwloc_prefix}/lib/libhwloc.a)
file(MAKE_DIRECTORY ${hwloc_prefix}/include)
add_library(hwloc::hwloc STATIC IMPORTED)
set_target_properties(hwloc::hwloc PROPERTIES
  IMPORTED_LOCATION ${hwloc_prefix}/lib/libhwloc.a
  INTERFACE_INCLUDE_DIRECTORIES ${hwloc_prefix}/include
  INTERFACE_LINK_LIBRARIES m)
add_dependencies(hwloc::hwloc hwloc_build)
