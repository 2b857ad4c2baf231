#pragma once

#include <ccu/ccu_func.hpp>

namespace AscendC {
namespace ccu {

using LoopConfig = ::CcuLoopConfig;
using LoopGroupConfig = ::CcuLoopGroupConfig;

/// Records `body`, which takes no parameters. It runs only in a LoopGroup.
class TUTTI_CANN_API Loop {
 public:
  Loop(const CcuLoopConfig& config, const Func& body, detail::Site site = {});
  /// Bits 12:0 are iterNum, and 44:13 addrOffset.
  Loop(Variable& loopCfg, const Func& body, detail::Site site = {});

  uint64_t handle;
};

/// Runs the loops and their copies together, here. What follows starts when all have finished.
class TUTTI_CANN_API LoopGroup {
 public:
  LoopGroup(const CcuLoopGroupConfig& config, uint32_t maxLoopNum, const std::vector<Loop>& loops,
            detail::Site site = {});
  /// parallelCfg: bits 47:41 count the loops, 54:48 are cloneLoopOffset, and 61:55 cloneNum.
  /// offsetCfg: bits 9:0 are eventOffset, 20:10 ccuBufferOffset, and 52:21 addrOffset.
  LoopGroup(Variable& parallelCfg, Variable& offsetCfg, uint32_t maxLoopNum,
            const std::vector<Loop>& loops, detail::Site site = {});

  uint64_t handle;
};

}  // namespace ccu
}  // namespace AscendC
