tutti_test(kernels_test reduce_test.cpp)
if(TUTTI_SANITIZE)
  target_compile_definitions(kernels_test PRIVATE TUTTI_SANITIZED)
endif()
