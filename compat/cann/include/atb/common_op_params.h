#pragma once

#include <acl/acl.h>
#include <atb/types.h>

namespace atb {
namespace common {

/// Work queued after a WAIT starts once the work queued before the matching RECORD has finished.
/// A WAIT also resets the event. It may come before its RECORD if the event is ACL_EVENT_SYNC.
struct TUTTI_CANN_API EventParam {
  enum OperatorType : int { UNDEFINED = 0, RECORD, WAIT };

  aclrtEvent event = nullptr;
  OperatorType operatorType = UNDEFINED;
  uint8_t rsv[16] = {0};
};

inline bool operator==(const EventParam& left, const EventParam& right) {
  return left.operatorType == right.operatorType && left.event == right.event;
}

/// Every Setup picks `handle(userData) ? opA : opB`, and Execute runs that choice. The branches
/// have equal numbers of tensors, and remain the caller's.
struct TUTTI_CANN_API TUTTI_CANN_STRING_ABI IfCondParam {
  void* userData = nullptr;
  bool (*handle)(void* userData) = nullptr;
  Operation* opA = nullptr;
  Operation* opB = nullptr;
  uint8_t rsv[32] = {0};
};

}  // namespace common
}  // namespace atb
