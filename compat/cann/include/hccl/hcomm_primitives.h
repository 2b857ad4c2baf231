#pragma once

#include <hccl/hccl_types.h>

/* A stream, as kernels are launched on it. */
typedef uint64_t ThreadHandle;
/* This rank's end of a connection to one peer. */
typedef uint64_t ChannelHandle;
