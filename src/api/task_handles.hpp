// The handles of streams and events, and the work that streams and graphs both take.
#pragma once

#include "api/boundary.hpp"
#include "tasks/stream.hpp"

struct tutti_stream {
  std::shared_ptr<tutti::Stream> stream;
};

struct tutti_event {
  std::shared_ptr<tutti::Event> event;
  double default_timeout;
  tutti::Birth birth;
};

namespace tutti {

Stream& open(const tutti_stream* stream);
const std::shared_ptr<Event>& open(const tutti_event* event);

/// Queues work; with a null stream, runs it.
void submit_work(tutti_stream* stream, Work work);

Copy checked_copy(void* to, const void* from, size_t bytes);

/// Hands a user's function to `take`. Its context is released only if `take` returns.
void pass_function(tutti_host_function function, void* context, tutti_release_function release,
                   const std::function<void(Work)>& take);

/// The user's name, or one made from `kind` and a number.
std::string name_or_number(const char* name, const char* kind);

}  // namespace tutti
