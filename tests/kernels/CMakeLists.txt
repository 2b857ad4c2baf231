tutti_test(kernels_test combine_test.cpp copy_test.cpp reduce_test.cpp)
if(TUTTI_SANITIZE)
  target_compile_definitions(kernels_test PRIVATE TUTTI_SANITIZED)
endif()
# The plain reference goes over every bit pattern.
target_compile_options(kernels_test PRIVATE -O1)
