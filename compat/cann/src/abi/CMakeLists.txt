# The library has libstdc++'s new ABI, and a thin layer serves programs that have the old one. Where
# the compiler's own is the old one, the library has that alone.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#include <string>\nint main() { static_assert(_GLIBCXX_USE_CXX11_ABI); }"
                          TUTTI_HAS_CXX11_ABI)
if(NOT TUTTI_HAS_CXX11_ABI)
  return()
endif()

add_library(tutti_cann_old_abi OBJECT old_abi.cpp ../atb/graph_op_builder.cpp
                                      ../atb/operation_calls.cpp)
target_compile_options(tutti_cann_old_abi PRIVATE -U_GLIBCXX_USE_CXX11_ABI -D_GLIBCXX_USE_CXX11_ABI=0)
target_include_directories(tutti_cann_old_abi PRIVATE .. ../../include)
target_link_libraries(tutti_cann_old_abi PRIVATE tutti tutti_warnings)
target_sources(tutti_cann PRIVATE new_abi.cpp $<TARGET_OBJECTS:tutti_cann_old_abi>)
