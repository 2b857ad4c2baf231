// What lies behind an aclrtStream: a stream of Tutti's, and what its queued work may touch.
#pragma once

#include <functional>
#include <span>

#include "acl/races.hpp"

namespace tutti::cann {

class Capture;
class Device;

/// Queues a host function. An exception from it fails the stream.
void run_on(tutti_stream* stream, std::function<void()> function);

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  static constexpr const char* kNoun = "the stream";

  static std::shared_ptr<Stream> create(const std::string& name, const Device& device);
  /// For create() alone.
  Stream(const std::string& name, const Device& device);
  ~Stream();
  /// Null is the default stream of this thread's context.
  static std::shared_ptr<Stream> of(aclrtStream handle);
  /// Those of `device`, or with null those of the whole process.
  static std::vector<std::shared_ptr<Stream>> all(const Device* device);

  const Races::Queue& queue() const { return queue_; }
  int device_id() const { return device_id_; }

  /// Declares the memory of an operation that is about to be queued, and throws to refuse it. The
  /// names are copied. Declaring the same memory twice on one stream does no harm.
  void use(std::string_view operation, std::span<const Access> accesses,
           Side side = Side::device) const;
  /// Likewise for a collective or a message, whose names must be static. In a group it takes its
  /// place on the stream only at the group's end, so that is where a race is thrown.
  void use_in_call(const char* operation, std::span<const Access> accesses) const;
  /// For queuing any work. No memory that exists now is reused before that work has run.
  tutti_stream* native() const;
  void run(std::function<void()> function) const { run_on(native(), std::move(function)); }
  /// For queuing work that touches only what use() has declared.
  tutti_stream* for_declared() const;
  /// Likewise for a collective or a message.
  tutti_stream* for_call() const;
  /// For queuing what a blocking launch must not wait for, such as a wait for an event.
  tutti_stream* for_ordering() const;
  /// Where callbacks run that do not hold this stream back. A synchronise waits for it too.
  tutti_stream* side() const;

  /// Static text for the end of the next synchronise's message, should that report a timeout.
  void explain_timeout(const char* hint) const { timeout_hint_ = hint; }
  /// Throws the first failure since the last time.
  void synchronize() const;
  /// The same, but false if the time ran out first.
  bool synchronize_within(double seconds) const;
  bool idle() const;
  void check_not_captured() const;
  void continue_on_failure(bool enable) const;
  /// Keeps the stream until its work has ended, so that its owner need not wait for that.
  void abandon();
  /// Also skips the work that has not begun.
  void cancel();

  /// Null unless the stream is being captured.
  std::shared_ptr<Capture> capture() const;
  void join(const std::shared_ptr<Capture>& capture, tutti_graph* graph) const;
  void leave_capture() const;

  /// Has every stream and callback that may touch the block keep it until it has done so.
  static void keep_for_queued_work(const BlockPtr& block);

 private:
  friend class Launches;
  void declare(std::string_view operation, std::span<const Access> accesses, Side side,
               bool is_gathered) const;
  void check_races(std::string_view operation, std::span<const Access> accesses) const;
  void enter(bool blocks) const;
  void leave() const;
  void keep(const Block& block, const std::shared_ptr<void>& keeper) const;
  void queue_keepers() const;
  Races::Mark mark() const;

  Races::Queue queue_;
  int device_id_;
  std::atomic<bool> abandoned_{false};
  mutable std::atomic<const char*> timeout_hint_{nullptr};
  mutable std::atomic<bool> side_is_used_{false};
  Owned<tutti_stream, tutti_stream_destroy> side_;  // before native_, whose tasks queue on it
  Owned<tutti_stream, tutti_stream_destroy> native_;

  mutable std::mutex mutex_;
  mutable std::shared_ptr<Capture> capture_;
  mutable int callers_ = 0;  // calls that may have work that is still to be queued
  mutable uint64_t entries_ = 0;
  // What the work since the last synchronise may touch: the blocks with these serials, in rising
  // order, and any that was there when undeclared work was last queued.
  mutable std::vector<uint64_t> declared_;
  mutable uint64_t undeclared_up_to_ = 0;
  mutable std::vector<std::shared_ptr<void>> keepers_;  // not yet queued
  mutable bool has_queued_keepers_ = false;
};

}  // namespace tutti::cann
