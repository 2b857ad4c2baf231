// Streams and events.

#include "api/cuda_stream.hpp"
#include "check/waiter.hpp"

using namespace tutti;

namespace {

double checked_timeout(double seconds, const tutti_event* event) {
  if (!(seconds >= 0)) fail_argument("the timeout is {}, but must not be negative.", seconds);
  return seconds == 0 ? event->default_timeout : seconds;
}

// The function's own words stand alone, since a front end queues its own work in this way too.
void call_host_function(tutti_host_function function, void* context) {
  const uint64_t errors_before = errors_so_far();
  const tutti_status status = function(context);
  if (status == TUTTI_OK) return;
  if (errors_so_far() == errors_before) fail_callback("a host function", status, errors_before);
  throw Error(status, tutti_last_error(), tutti_last_error_rank());
}

}  // namespace

Stream& tutti::open(const tutti_stream* stream) {
  if (as_cuda(stream) != nullptr) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "a CUDA stream takes only collectives, messages, copies and the quantised all_reduce. For "
         "functions, events and graphs, use CUDA's own.");
  }
  check_own(required(stream, "the stream").stream->inherited(), "stream");
  return *stream->stream;
}

const std::shared_ptr<Event>& tutti::open(const tutti_event* event) {
  check_own(required(event, "the event").fork_guard.inherited(), "event");
  return event->event;
}

void tutti::submit_work(tutti_stream* stream, Work work) {
  if (stream != nullptr) return open(stream).submit(std::move(work));
  const std::unique_ptr<Task> task = make_task(std::move(work));
  task->queued();
  task->run("the null stream");
}

Copy tutti::checked_copy(void* to, const void* from, size_t bytes) {
  if (bytes != 0 && (to == nullptr || from == nullptr)) fail_argument("a copy's buffer is null.");
  return {to, from, bytes};
}

void tutti::fail_callback(const char* what, tutti_status status, uint64_t errors_before) {
  if (errors_so_far() == errors_before) {
    fail(status, "{} returned \"{}\".", what, tutti_status_name(status));
  }
  throw Error(status, fmt::format("{} failed: {}", what, tutti_last_error()),
              tutti_last_error_rank());
}

HostFunction tutti::checked_function(tutti_host_function function, std::shared_ptr<void> context) {
  if (function == nullptr) fail_argument("the host function is null.");
  return {call_host_function, function, std::move(context)};
}

std::string tutti::name_or_number(const char* name, const char* kind) {
  static std::atomic<uint64_t> unnamed{0};
  return name != nullptr ? name : fmt::format("{} {}", kind, ++unnamed);
}

tutti_status tutti_stream_create(const char* name, tutti_stream** stream) {
  return guarded([&] {
    required(stream, "the place for the new stream") = nullptr;
    *stream = new tutti_stream{std::make_shared<Stream>(name_or_number(name, "stream"))};
  });
}

tutti_status tutti_stream_destroy(tutti_stream* stream) {
  return guarded([&] {
    if (stream == nullptr || stream->cuda) return dispose(stream, false);
    if (stream->stream->inherited()) return keep_for_ever(stream);
    stream->stream->check_outside();
    const std::unique_ptr<tutti_stream> doomed(stream);
    doomed->stream->end_capture();
    doomed->stream->synchronize();
  });
}

tutti_status tutti_stream_synchronize(tutti_stream* stream) {
  return guarded([&] {
    if (CudaStream* cuda = as_cuda(stream)) return cuda->synchronize();
    if (stream == nullptr) return;
    const check::Waiter::Wait wait(open(stream));
    stream->stream->synchronize();
  });
}

tutti_status tutti_stream_query(tutti_stream* stream, int* idle) {
  return guarded([&] {
    const CudaStream* cuda = as_cuda(stream);
    const bool is_idle =
        stream == nullptr || (cuda != nullptr ? cuda->idle() : open(stream).idle());
    required(idle, "idle") = is_idle ? 1 : 0;
  });
}

tutti_status tutti_stream_continue_on_failure(tutti_stream* stream, int enable) {
  return guarded([&] { open(stream).continue_on_failure(enable != 0); });
}

tutti_status tutti_stream_cancel(tutti_stream* stream) {
  return guarded([&] { open(stream).cancel(); });
}

tutti_status tutti_stream_copy(tutti_stream* stream, void* to, const void* from, size_t bytes) {
  return guarded([&] {
    const Copy copy = checked_copy(to, from, bytes);
    const CudaStream* cuda = as_cuda(stream);
    cuda != nullptr ? cuda->copy(copy) : submit_work(stream, copy);
  });
}

tutti_status tutti_stream_run(tutti_stream* stream, tutti_host_function function, void* context,
                              tutti_release_function release) {
  return guarded([&] {
    pass_context(context, release, [&](std::shared_ptr<void> owned) {
      submit_work(stream, checked_function(function, std::move(owned)));
    });
  });
}

tutti_status tutti_stream_record(tutti_stream* stream, tutti_event* event) {
  return guarded([&] { submit_work(stream, Record{open(event)}); });
}

tutti_status tutti_stream_wait(tutti_stream* stream, tutti_event* event, double timeout) {
  return guarded([&] {
    submit_work(stream, Wait{open(event), checked_timeout(timeout, event), timeout != 0});
  });
}

tutti_status tutti_event_create(const char* name, unsigned flags, tutti_event** event) {
  return guarded([&] {
    required(event, "the place for the new event") = nullptr;
    if ((flags & ~TUTTI_EVENT_PAIRED) != 0)
      fail_argument("{:#x} holds unknown event flags.", flags);
    const double timeout = Settings::from_environment().timeout;
    auto made = std::make_shared<Event>(name_or_number(name, "event"), flags == TUTTI_EVENT_PAIRED);
    *event = new tutti_event{std::move(made), timeout};
  });
}

tutti_status tutti_event_destroy(tutti_event* event) {
  return guarded([&] {
    if (event == nullptr) return;
    if (!event->fork_guard.inherited()) event->event->abandon();
    dispose(event, event->fork_guard.inherited());
  });
}

tutti_status tutti_event_reset(tutti_event* event) {
  return guarded([&] { open(event)->reset(); });
}

tutti_status tutti_event_query(tutti_event* event, tutti_event_state* state) {
  return guarded([&] { required(state, "state") = open(event)->state(); });
}

tutti_status tutti_event_synchronize(tutti_event* event, double timeout) {
  return guarded([&] {
    const Event::MarkPtr mark = open(event)->latest();
    const double seconds = checked_timeout(timeout, event);
    if (!mark) return;
    mark->longest_wait.note(timeout);
    const check::Waiter::Wait wait(seconds);
    event->event->await(*mark, seconds, "a synchronise");
  });
}

tutti_status tutti_event_elapsed(tutti_event* start, tutti_event* end, double* seconds) {
  return guarded([&] {
    required(seconds, "seconds") = seconds_between(open(start)->time(), open(end)->time());
  });
}
