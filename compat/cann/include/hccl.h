/* Lcal programs include HCCL by this name. */
#pragma once

#include <hccl/hccl.h>
