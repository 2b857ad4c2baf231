/* Some programs include HCCL's types by this name. */
#pragma once

#include <hccl/hccl_types.h>
