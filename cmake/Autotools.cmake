# For dependencies that have no CMake package, and build with configure and make.
find_package(PkgConfig QUIET)
include(ExternalProject)
# With the archive's own time stamps, make does not try to generate the configure script again.
if(POLICY CMP0135)
  set(keep_time_stamps DOWNLOAD_EXTRACT_TIMESTAMP ON)
endif()

# tutti_autotools_dependency(<name> <pkg-config module> <URL> CONFIGURE <flag>... FOLDERS <folder>...
#                            [LINK <library>...])
# Defines <name>::<name>, from the system if it is there, and from the download if not.
function(tutti_autotools_dependency name module url)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "CONFIGURE;FOLDERS;LINK")
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(${name}_FOUND)
    add_library(${name}::${name} ALIAS PkgConfig::${name})
    return()
  endif()

  set(TUTTI_${name}_URL ${url} CACHE STRING "The archive of ${name}'s source")
  set(url ${TUTTI_${name}_URL})
  message(STATUS "${name} is not installed: the build will download ${url}")
  set(prefix ${PROJECT_BINARY_DIR}/_deps/${name})
  foreach(folder ${arg_FOLDERS})
    list(APPEND install COMMAND make -C ${folder} install)
  endforeach()
  list(POP_FRONT install)
  ExternalProject_Add(${name}_build
    URL ${url} ${keep_time_stamps}
    PREFIX ${prefix}
    CONFIGURE_COMMAND <SOURCE_DIR>/configure --prefix=${prefix} --libdir=${prefix}/lib
                      --enable-static --disable-shared --with-pic ${arg_CONFIGURE}
    BUILD_COMMAND ${install}
    INSTALL_COMMAND ""
    BUILD_BYPRODUCTS ${prefix}/lib/lib${name}.a)
  file(MAKE_DIRECTORY ${prefix}/include)
  add_library(${name}::${name} STATIC IMPORTED)
  set_target_properties(${name}::${name} PROPERTIES
    IMPORTED_LOCATION ${prefix}/lib/lib${name}.a
    INTERFACE_INCLUDE_DIRECTORIES ${prefix}/include
    INTERFACE_LINK_LIBRARIES "${arg_LINK}")
  add_dependencies(${name}::${name} ${name}_build)
endfunction()
