/* How ranks are connected. The arrays that these calls return belong to the communicator. */
#pragma once

#include <hccl/hccl_types.h>

/* clang-format off */
typedef TUTTI_CANN_ENUM(CommProtocol) {
  COMM_PROTOCOL_UB_CTP = 4,
  COMM_PROTOCOL_UBC_CTP = COMM_PROTOCOL_UB_CTP
} CommProtocol;
/* clang-format on */

typedef struct CommAddr {
  uint32_t rank;
} CommAddr;

typedef struct EndpointLoc {
  uint32_t host;
} EndpointLoc;

/* Only for copying. */
typedef struct EndpointDesc {
  CommProtocol protocol;
  CommAddr commAddr;
  EndpointLoc loc;
} EndpointDesc;

typedef struct CommLink {
  EndpointDesc srcEndpointDesc;
  EndpointDesc dstEndpointDesc;
  struct {
    CommProtocol linkProtocol;
  } linkAttr;
} CommLink;

/* Layer 0 is one host, and layer 1 the network. */
TUTTI_CANN_C_API HcclResult HcclRankGraphGetLayers(HcclComm comm, uint32_t** layers,
                                                   uint32_t* count);
/* Two ranks have one link: in layer 0 if they share a host, else in 1. A rank has none to itself.
 */
TUTTI_CANN_C_API HcclResult HcclRankGraphGetLinks(HcclComm comm, uint32_t netLayer,
                                                  uint32_t srcRank, uint32_t dstRank,
                                                  CommLink** links, uint32_t* linkNum);
