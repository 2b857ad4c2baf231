#pragma once

#include <atb/types.h>

namespace atb {

/// The streams on which operations run. A new context has one: the default stream.
class TUTTI_CANN_API Context {
 public:
  virtual ~Context() = default;

  /// Sets and gets stream 0.
  virtual Status SetExecuteStream(aclrtStream stream) = 0;
  virtual aclrtStream GetExecuteStream() const = 0;
  virtual Status SetExecuteStreams(const std::vector<aclrtStream>& streams) = 0;
  virtual std::vector<aclrtStream> GetExecuteStreams() = 0;
};

TUTTI_CANN_API Status CreateContext(Context** context);
TUTTI_CANN_API Status DestroyContext(Context* context);

}  // namespace atb
