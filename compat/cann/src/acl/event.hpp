// What lies behind an aclrtEvent.
#pragma once

#include "acl/stream.hpp"

namespace tutti::cann {

using NativeEvent = Owned<tutti_event, tutti_event_destroy>;
NativeEvent native_event(const std::string& name, unsigned flags = 0);
/// Whether the latest record, if there is one, has run or been skipped by the end of that time.
bool reached_within(tutti_event* event, double seconds);

/// Which record each of an event's waits meets. It follows the rules of Tutti's own events.
class Pairing {
 public:
  /// One record, and its waits.
  struct Meeting {
    Races::Mark mark = Races::new_mark();
    NativeEvent edge;  ///< stands for the event in a capture
  };

  explicit Pairing(bool paired) : paired_(paired) {}

  /// A wait on an event that is not paired passes at once, unless this is so.
  bool has_record() const { return open_ > 0; }
  bool has_early_wait() const { return open_ < 0 || (open_ == 0 && waited_); }
  /// A program that records again without a reset means the new record, not the one it has had.
  bool is_stale() const { return paired_ && waited_ && open_ > 1; }

  /// These two give the number of the record.
  int64_t record();
  int64_t wait();
  void retire();
  Meeting& meeting(int64_t record) { return meetings_[record]; }

 private:
  int64_t next_met() const { return recorded_ - (paired_ ? open_ : 1); }

  bool paired_;
  int64_t recorded_ = 0;
  int64_t open_ = 0;     // not yet retired; negative while waits are ahead of their records
  bool waited_ = false;  // since the last reset
  std::map<int64_t, Meeting> meetings_;
};

class Event : public std::enable_shared_from_this<Event> {
 public:
  static constexpr const char* kNoun = "the event";

  explicit Event(uint32_t flags);
  /// For later waits, on all events. 0 means never.
  static void set_wait_timeout(uint32_t seconds);

  void record(const Stream& stream);
  void wait(const Stream& stream, bool then_reset);
  /// `stream` may be null.
  void reset(const Stream* stream);

  /// False if the time ran out before the latest record had run. Throws that record's failure.
  bool synchronize_within(double seconds);
  bool is_reached() { return observe(0); }
  bool waits_have_passed() const { return *waits_ == 0; }
  /// From the latest record of `start` to this one's.
  double seconds_since(const Event& start) const;
  /// Of the latest record, on CLOCK_MONOTONIC.
  uint64_t microseconds() const;

 private:
  bool observe(double seconds);
  tutti_event* matched() const { return paired_ ? paired_.get() : latest_.get(); }
  /// Both streams are null when a replay makes the record.
  void queue_record(tutti_stream* on, const Stream* stream);
  void replay_wait();
  void retire();
  Pairing& pairing_in(const std::shared_ptr<Capture>& capture);
  void record_in(const std::shared_ptr<Capture>& capture, const Stream& stream);
  void wait_in(const std::shared_ptr<Capture>& capture, const Stream& stream, bool then_reset);

  std::string name_;
  bool external_;
  NativeEvent latest_;  // never reset, so that it can always say how the latest record fared
  NativeEvent paired_;  // null unless waits may come before their records
  std::shared_ptr<std::atomic<int>> waits_ = std::make_shared<std::atomic<int>>(0);

  std::mutex mutex_;
  Pairing pairing_;
  Races::Mark latest_mark_;
  // In a capture, records and waits only make the graph's edges, and leave the event as it was.
  std::weak_ptr<Capture> capture_;
  std::optional<Pairing> captured_;
};

}  // namespace tutti::cann
