target_sources(tutti_cann PRIVATE
  call_sites.cpp host.cpp instance.cpp language.cpp primitives.cpp recorder.cpp replay.cpp)
target_sources(tutti_cann PRIVATE names.cpp)

# GCC's reader of debug information, which not every system installs. It is linked statically.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libbacktrace.a
                OUTPUT_VARIABLE backtrace_library OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(REPLACE_FILENAME backtrace_library include/backtrace.h OUTPUT_VARIABLE backtrace_header)
if(IS_ABSOLUTE "${backtrace_library}" AND EXISTS "${backtrace_header}")
  set(TUTTI_BACKTRACE ON CACHE INTERNAL "")
  target_compile_definitions(tutti_cann PRIVATE TUTTI_BACKTRACE_HEADER="${backtrace_header}")
  target_link_libraries(tutti_cann PRIVATE ${backtrace_library} ${CMAKE_DL_LIBS})
  target_link_options(tutti_cann PRIVATE LINKER:--wrap=dl_iterate_phdr)
else()
  set(TUTTI_BACKTRACE OFF CACHE INTERNAL "")
endif()
