// Lets streams learn when the call that queues work on them has ended, whatever its interface.
#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace tutti::cann {

class Stream;

/// The streams that this thread is queuing on. While one of these lives, those made inside it stay
/// empty: so a graph of operations counts as one call.
class Launches {
 public:
  Launches();
  Launches(const Launches&) = delete;
  ~Launches();

  /// Null outside any call.
  static Launches* current();
  /// Makes `group` stand for this thread's calls, until this is called with null. HCCL's groups
  /// need it, since their work reaches the streams only at their end.
  static void gather_in(Launches* group);
  /// Null outside a group.
  static Launches* group();

  /// Has finish() call it first.
  void defer(std::function<void()> step) { deferred_.push_back(std::move(step)); }
  /// Says whether the stream is new to this call.
  bool add(const Stream& stream, bool blocks);
  /// Under ASCEND_LAUNCH_BLOCKING it waits for the streams, and throws their first failure.
  void finish();

 private:
  struct Entry {
    std::shared_ptr<const Stream> stream;
    bool blocks;
  };
  std::vector<Entry> leave();

  std::vector<Entry> entries_;
  std::vector<std::function<void()>> deferred_;
};

}  // namespace tutti::cann
