// A user's kernel, which is built with several sets of flags. It names the headers with no
// directory. Each call is wrong, so that its refusal shows the line that the library has found.

#include "ccu_address.hpp"
#include "ccu_array.hpp"
#include "ccu_buffer.hpp"
#include "ccu_control_flow_macro.h"
#include "ccu_event.hpp"
#include "ccu_func.hpp"
#include "ccu_launch.h"
#include "ccu_local_addr.hpp"
#include "ccu_loop.hpp"
#include "ccu_primitives.hpp"
#include "ccu_primitives_impl.h"
#include "ccu_remote_addr.hpp"
#include "ccu_res.h"
#include "ccu_res_defs.h"
#include "ccu_types.h"
#include "ccu_variable.hpp"

using namespace AscendC::ccu;

/// Is told of each call: its line, whether that takes debug information to find, and its refusal.
using Observer = void (*)(int line, bool needs_debug_information, const char* refusal);

#define REFUSED(needs_debug_information, call) \
  ((call), observe(__LINE__, needs_debug_information, detail::last_refusal()))

extern "C" __attribute__((visibility("default"))) void CLIENT(Observer observe) {
  constexpr HcclDataType kType = HCCL_DATA_TYPE_FP32;
  constexpr HcclReduceOp kSum = HCCL_REDUCE_SUM;
  const Variable v{detail::NoAllocTag{}}, known;
  const Event e{detail::NoAllocTag{}};
  const LocalAddr local;
  const RemoteAddr remote;
  Array<CcuBuffer> buffers(2);
  Array<Variable> words(2);

  REFUSED(false, EventRecord(e));
  REFUSED(false, EventWait(e, 2));
  REFUSED(false, EventRecord(nullptr));
  REFUSED(false, EventWait(nullptr));
  REFUSED(false, NotifyRecord(0, 0));
  REFUSED(false, NotifyWait(0, 0));
  REFUSED(false, WriteVariableWithNotify(0, v, 0, 0, 2));
  REFUSED(false, LoadArg(v, 0));
  REFUSED(false, Load(8, v));
  REFUSED(false, Load(v, v));
  REFUSED(false, Load(v, words, 2));
  REFUSED(false, Store(8, v));
  REFUSED(false, Store(v, v));
  REFUSED(false, Store(v, words, 3));
  REFUSED(false, LocalCopy(local, local, v, e));
  REFUSED(false, LocalCopy(buffers[0], local, v, e));
  REFUSED(false, LocalCopy(local, buffers[0], v, e));
  REFUSED(false, LocalReduce(local, local, v, kType, kSum, e));
  REFUSED(false, LocalReduce(buffers.data(), 2, kType, kType, kSum, v, e));
  REFUSED(false, Read(0, local, remote, v, e));
  REFUSED(false, Read(0, buffers[0], remote, v, e));
  REFUSED(false, ReadReduce(0, local, remote, v, kType, kSum, e));
  REFUSED(false, Write(0, remote, local, v, e));
  REFUSED(false, Write(0, remote, buffers[0], v, e));
  REFUSED(false, WriteReduce(0, remote, local, v, kType, kSum, e));

  REFUSED(false, (known = 1, EventWait(e)));
  REFUSED(true, NotifyWait(0, 0, 2));
  REFUSED(true, NotifyRecord(0, 0, 2));
  REFUSED(true, CcuNotifyWait(0, 0, 2));
  REFUSED(true, EventWait(nullptr, 2));
  REFUSED(true, Load(8, words, 3));

  // The library throws, and the client catches, whichever std::string it has.
  try {
    known = v;
  } catch (const detail::CcuException& error) {
    observe(0, false, error.what());
  }
}
