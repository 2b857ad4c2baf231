// The SIMD targets for which the loops over buffers are compiled. Include it before Highway.
//
// Each target costs seconds of compilation, and memory bounds these loops long before newer
// instructions would help. Vectors of unknown size (SVE, RVV) cannot be elements of arrays.
#pragma once

#define TUTTI_MAIN_TARGETS (HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR)
#ifdef TUTTI_FEW_SIMD_TARGETS
#define HWY_DISABLED_TARGETS (~TUTTI_MAIN_TARGETS)
#else
#define HWY_DISABLED_TARGETS (~(TUTTI_MAIN_TARGETS | HWY_AVX3 | HWY_SSE4))
#endif
