// What a rank knows of its Lcal communicator, and the layout of the memory that ranks share.
#pragma once

#include <cstdint>

using GM_ADDR = uint8_t*;

namespace Lcal {

constexpr int LCAL_MAX_RANK_SIZE = 128;
constexpr int RANK_SIZE_TWO = 2;
constexpr int DFX_COUNT = 50;
constexpr int32_t LCCL_DUMP_UINT_SIZE = 1 << 20;

// A peer buffer is IPC_DATA_OFFSET bytes of flags, and then IPC_BUFF_MAX_SIZE bytes of data.
constexpr int64_t IPC_DATA_OFFSET = 2 << 20;
constexpr int64_t IPC_BUFF_MAX_SIZE = 100 << 20;
constexpr int64_t PING_PONG_SIZE = 2;
constexpr int64_t SMALL_DATA_SIZE = 1 << 20;

// Flag words
constexpr int64_t SYNC_FLAG_BIT_NUM = 10;
constexpr int64_t MEM_DMA_UNIT_INT_NUM = 4;
constexpr int64_t EVENT_ID_MASK = 0xFFFFFFFF;

// Sizes of the accelerator, which mean nothing to Tutti
constexpr int64_t UB_SINGLE_DMA_SIZE_MAX = 194560;
constexpr int64_t UB_SINGLE_PING_PONG_ADD_SIZE_MAX = 97280;
constexpr int UB_ALIGN_SIZE = 32;
constexpr int64_t PRE_CORE_REAL_NUM = 2;
constexpr int64_t AIV_PER_AICORE = 2;
constexpr int64_t VADD_MAX_REPEAT = 255;
constexpr int64_t VADD_UNIT_BYTE = 256;
constexpr int64_t MAX_VADD_SIZE = 65280;
constexpr int64_t BLOCK_UNIT_BYTE = 32;
constexpr int64_t VADD_UNIT_TO_BLOCK_UNIT_RATIO = 8;

constexpr int64_t HALF_NUM = 2;
constexpr int64_t THREE_NUM = 3;
constexpr int64_t FOUR_NUM = 4;
constexpr bool ATOMIC_ENABLE = false;

enum Op : int { COPYONLY = -1, ADD = 0, MUL, MAX, MIN };

/// The bits of CommArgs::extraFlag. The QUANT bits are the caller's to write.
struct ExtraFlag {
  static constexpr uint32_t RDMA = 1U << 0;
  static constexpr uint32_t TOPO_910B2C = 1U << 1;
  static constexpr uint32_t TOPO_910_93 = 1U << 2;
  static constexpr uint32_t DETERMINISTIC = 1U << 3;
  static constexpr uint32_t QUANT_FP16 = 1U << 4;
  static constexpr uint32_t QUANT_FP32 = 1U << 5;
  static constexpr uint32_t TOPO_910A5 = 1U << 6;
  static constexpr uint32_t QUANT_DELAY = 1U << 7;
  static constexpr uint32_t QUANT_CURRENT = 1U << 8;
  static constexpr uint32_t TOPO_PCIE = 1U << 9;
  static constexpr uint32_t IS_GREATER_THAN_40_AIV = 1U << 16;
};

/// The stream updates dfx, magics and the dump after each call, so read them after a synchronise.
struct CommArgs {
  int rank = 0;
  int localRank = -1;  ///< among the ranks that share memory
  int rankSize = 0;
  int localRankSize = -1;
  uint32_t extraFlag = 0;
  /// Each rank's peer buffer, zero at first. They are the caller's: no collective touches them.
  GM_ADDR peerMems[LCAL_MAX_RANK_SIZE] = {};
  /// [i * rankSize + j] elements go from i to j. Write it before Lccl::All2AllVC.
  int64_t sendCountMatrix[LCAL_MAX_RANK_SIZE * LCAL_MAX_RANK_SIZE] = {};
  /// The number of calls; the last one's LcalType, count, element size and start time; all bytes.
  int64_t dfx[DFX_COUNT] = {};
  /// If calls are traced, a block of LCCL_DUMP_UINT_SIZE bytes. Otherwise null.
  GM_ADDR dumpAddr = nullptr;
  /// The first rankSize go up by one with each call.
  int32_t magics[LCAL_MAX_RANK_SIZE] = {0};
  uint64_t fftsVal = 0;
};

/// The first record of a dump block.
struct LcclDumpBlockInfo {
  uint32_t len = 0;         ///< free bytes
  uint32_t core = 0;        ///< the worker
  uint32_t blockNum = 0;    ///< the number of workers
  uint32_t dumpOffset = 0;  ///< bytes used, this record's included
  uint32_t magic = 0;       ///< not zero
  uint32_t rsv = 0;
  uint64_t dumpAddr = 0;  ///< the address after the last record
};

/// Each later record: one call.
struct LcclDumpLogInfo {
  uint32_t logId = 0;          ///< a LogId
  uint32_t blockId = 0;        ///< the worker
  uint64_t syscyc = 0;         ///< nanoseconds of CLOCK_MONOTONIC
  uint64_t curPc = 0;          ///< the address of Tutti's function for this collective
  uint32_t operationType = 0;  ///< an LcalType
  uint32_t rsv = 0;
};

union LcclDumpUnion {
  LcclDumpBlockInfo blockInfo = {};
  LcclDumpLogInfo logInfo;
};

enum LogId : int { OVERALL = 0, INIT, PROCESS };

}  // namespace Lcal
