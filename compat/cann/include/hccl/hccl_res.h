/* Handles from a communicator are valid until it is destroyed. */
#pragma once

#include <acl/acl.h>
#include <hccl/hcomm_primitives.h>

typedef TUTTI_CANN_ENUM(CommEngine){COMM_ENGINE_CCU = 5} CommEngine;

/* The same stream gives the same handle. `notifyNum` is ignored. */
TUTTI_CANN_C_API HcclResult HcclThreadAcquireWithStream(HcclComm comm, CommEngine engine,
                                                        aclrtStream stream, uint32_t notifyNum,
                                                        ThreadHandle* thread);
