/* What the CANN-compatible headers share. They are an independent implementation on Tutti. */
#pragma once

#define TUTTI_CANN_API __attribute__((visibility("default")))

/* In C++ a fixed type lets an enum hold a wrong value, so that the library can refuse it. */
#ifdef __cplusplus
#define TUTTI_CANN_ENUM(name) enum name : int
#define TUTTI_CANN_C_API extern "C" TUTTI_CANN_API
#else
#define TUTTI_CANN_ENUM(name) enum name
#define TUTTI_CANN_C_API TUTTI_CANN_API
#endif
