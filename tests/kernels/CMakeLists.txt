tutti_test(kernels_test reduce_test.cpp)
