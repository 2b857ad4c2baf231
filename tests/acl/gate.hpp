// Keeps a stream's work queued for as long as a test wishes.
#pragma once

#include "cann/fixtures.hpp"

namespace tutti::test {

inline constexpr aclError kRefused = ACL_ERROR_INVALID_PARAM;

/// The stream runs nothing more until open(). The gate touches no memory.
class Gate {
 public:
  explicit Gate(aclrtStream stream) { EXPECT_OK(aclrtStreamWaitEvent(stream, event_)); }
  void open() const { EXPECT_OK(aclrtRecordEvent(event_, new_stream())); }

 private:
  aclrtEvent event_ = new_event(ACL_EVENT_SYNC);
};

inline aclError copy_on(aclrtStream stream, void* to, const void* from, size_t bytes = 4) {
  return aclrtMemcpyAsync(to, bytes, from, bytes, ACL_MEMCPY_DEFAULT, stream);
}

inline aclError fill_on(aclrtStream stream, void* to, int value, size_t bytes = 4) {
  return aclrtMemsetAsync(to, bytes, value, bytes, stream);
}

/// The caller frees it.
inline int32_t* new_int(int32_t value) {
  void* memory = nullptr;
  EXPECT_OK(aclrtMalloc(&memory, sizeof value, ACL_MEM_MALLOC_HUGE_FIRST));
  return &(*static_cast<int32_t*>(memory) = value);
}

/// An aclrtCallback for a function object, which must outlive the call.
template <class Function>
void invoke(void* function) {
  (*static_cast<Function*>(function))();
}

template <class Function>
aclError launch(aclrtStream stream, Function& function,
                aclrtCallbackBlockType type = ACL_CALLBACK_BLOCK) {
  return aclrtLaunchCallback(invoke<Function>, &function, type, stream);
}

}  // namespace tutti::test
