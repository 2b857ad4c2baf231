#pragma once

#include <ccu/ccu_res_defs.h>
#include <hccl/hccl_types.h>

/* A communicator has one instance, and keeps it. */
TUTTI_CANN_C_API HcclResult HcclCommQueryCcuIns(HcclComm comm, CcuInsHandle* instance,
                                                uint32_t* insNum);
