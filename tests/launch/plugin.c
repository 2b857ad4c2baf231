/* A user's library, with a server of its own. */
#include <tutti/launch.h>

const char* not_a_function = "";

static tutti_status take_maximum(void* context, tutti_queue* queue, const tutti_call* call) {
  tutti_call changed = *call;
  changed.op = TUTTI_MAX;
  ++*(int*)context;
  return tutti_queue_run(queue, &changed);
}

/* {hi.hcom0*}{ws0*}: turns every reduction into a maximum, and counts them in the workspace. */
tutti_status maximum_server(const void* args, const tutti_worker* worker) {
  void* const* slots = args;
  return worker->index == 0 ? tutti_queue_serve(slots[0], take_maximum, slots[1]) : TUTTI_OK;
}
