// All that the kernels ask of a machine. nvcc gets the GPU's instructions, and any other compiler
// their meaning on host threads. Everything else in this folder is the same source for both.
#pragma once

#ifdef __CUDACC__
#include "cuda/module/primitives.cuh"
#else
#include "cuda/simulator/primitives.hpp"
#endif
