#pragma once

#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res.h>

/* Only remoteRank is read. */
typedef struct HcclChannelDesc {
  uint32_t remoteRank;
  CommProtocol channelProtocol;
  EndpointDesc localEndpoint;
  EndpointDesc remoteEndpoint;
  uint32_t notifyNum;
} HcclChannelDesc;

TUTTI_CANN_C_API HcclResult HcclChannelDescInit(HcclChannelDesc* descs, uint32_t descNum);
/* Local. The n-th descriptor of a call that names a peer gets the n-th channel to that peer, so
 * the same list gives the same channels again. */
TUTTI_CANN_C_API HcclResult HcclChannelAcquire(HcclComm comm, CommEngine engine,
                                               const HcclChannelDesc* descs, uint32_t channelNum,
                                               ChannelHandle* channels);
