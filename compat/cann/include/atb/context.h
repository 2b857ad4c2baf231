#pragma once

#include <atb/types.h>

namespace atb {

/// Execute may be called twice: EXECUTE_PRELAUNCH queues nothing, and EXECUTE_LAUNCH all the work.
enum ExecuteType : int { EXECUTE_NORMAL = 0, EXECUTE_PRELAUNCH, EXECUTE_LAUNCH };
enum LaunchMode : int { KERNEL_LAUNCH_MODE = 0, GRAPH_LAUNCH_MODE };

/// The streams on which operations run. A new context has one: the default stream.
class TUTTI_CANN_API TUTTI_CANN_VECTOR_ABI Context {
 public:
  virtual ~Context() = default;

  /// Sets and gets stream 0.
  virtual Status SetExecuteStream(aclrtStream stream) = 0;
  virtual aclrtStream GetExecuteStream() const = 0;
  virtual Status SetExecuteStreams(const std::vector<aclrtStream>& streams) = 0;
  virtual std::vector<aclrtStream> GetExecuteStreams() = 0;

  /// Each thread has its own type, so one can prepare while another launches.
  virtual Status SetExecuteType(ExecuteType type) = 0;
  virtual ExecuteType GetExecuteType() = 0;

  /// Hints for an accelerator. They are stored, and change nothing.
  virtual Status SetAsyncTilingCopyStatus(bool enable) = 0;
  virtual bool GetAsyncTilingCopyStatus() const = 0;
  virtual Status SetLaunchMode(LaunchMode mode) = 0;
  virtual LaunchMode GetLaunchMode() = 0;
};

TUTTI_CANN_API Status CreateContext(Context** context);
TUTTI_CANN_API Status DestroyContext(Context* context);

}  // namespace atb
