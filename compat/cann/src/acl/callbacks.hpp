// Users' functions that a stream hands to another thread.
#pragma once

#include "acl/stream.hpp"

namespace tutti::cann {

/// Has the callbacks that streams have handed on, and that may touch the block, keep it.
void keep_for_callbacks(const BlockPtr& block);
/// Does nothing if the stream has no subscriber.
void end_subscription(const Stream& stream);

}  // namespace tutti::cann
