// Tags for the names of types whose layout depends on how the standard library is configured.
//
// libstdc++ has two layouts of std::string, which _GLIBCXX_USE_CXX11_ABI chooses between. The
// library serves both under different names. It has no names for libc++ or for libstdc++'s debug
// mode, so such a program fails to link instead of being misread.
#pragma once

#include <string>

// TUTTI_CANN_VECTOR_ABI is for a type that holds containers, and TUTTI_CANN_STRING_ABI for one that
// may hold a std::string too, or that leads to one.
#if !defined(__GLIBCXX__)
#define TUTTI_CANN_VECTOR_ABI __attribute__((abi_tag("needs_libstdcxx")))
#define TUTTI_CANN_STRING_ABI TUTTI_CANN_VECTOR_ABI
#elif defined(_GLIBCXX_DEBUG)
#define TUTTI_CANN_VECTOR_ABI __attribute__((abi_tag("needs_no_GLIBCXX_DEBUG")))
#define TUTTI_CANN_STRING_ABI TUTTI_CANN_VECTOR_ABI
#elif _GLIBCXX_USE_CXX11_ABI
#define TUTTI_CANN_VECTOR_ABI
#define TUTTI_CANN_STRING_ABI
#else
#define TUTTI_CANN_VECTOR_ABI
#define TUTTI_CANN_STRING_ABI __attribute__((abi_tag("cxx03")))
#endif
