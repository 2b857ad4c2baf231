// Ordinary HCCL communicators, made without passing an id around. Failure gives nullptr.
// `commName` is an output of 128 bytes, and gets the string of HcclGetCommName.
#pragma once

#include <atb/types.h>

namespace atb {
namespace Comm {

/// All ranks of one host call. ATB_SHARE_MEMORY_NAME_SUFFIX keeps concurrent jobs apart.
TUTTI_CANN_API HcclComm CreateHcclComm(int32_t rank, int32_t rankRoot, int32_t rankSize,
                                       char* commName);

/// All ranks of the table call, and `rankSize` is their number.
TUTTI_CANN_API HcclComm CreateHcclCommByRankTableFile(int32_t rank, int32_t rankSize,
                                                      const char* rankTableFile, char* commName);
/// Only the table's ranks in `rankIds` call. The caller is rankIds[subCommRankId].
TUTTI_CANN_API HcclComm CreateHcclCrossMulitComm(const char* rankTableFile, uint32_t subCommRankId,
                                                 std::vector<uint32_t>& rankIds, uint64_t subCommId,
                                                 uint32_t hcclBufferSize, char* commName);

/// Two spellings of one function.
TUTTI_CANN_API Status DestoryHcclComm(HcclComm comm);
TUTTI_CANN_API Status DestroyHcclComm(HcclComm comm);

}  // namespace Comm
}  // namespace atb
