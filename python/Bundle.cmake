# Runs at install time. Copies into the wheel whatever `library` and `command` link, apart from
# OpenSSL and the C and C++ runtimes, which must be the ones that the rest of the process uses.
file(GET_RUNTIME_DEPENDENCIES
  LIBRARIES ${library}
  EXECUTABLES ${command}
  RESOLVED_DEPENDENCIES_VAR dependencies
  PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|ssl|crypto|tutti)\\.so")

find_program(dpkg dpkg-query)
foreach(dependency IN LISTS dependencies)
  cmake_path(GET dependency FILENAME name)
  file(REAL_PATH ${dependency} source)
  file(INSTALL ${source} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name})

  # Its licence goes with it, where the system says which that is.
  if(dpkg)
    cmake_path(GET source FILENAME file)
    execute_process(COMMAND ${dpkg} --search */${file} OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:]+" package "${owner}")
    file(REAL_PATH /usr/share/doc/${package}/copyright notice)
    if(EXISTS ${notice})
      file(INSTALL ${notice} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib RENAME ${name}.copyright)
    endif()
  endif()
endforeach()
