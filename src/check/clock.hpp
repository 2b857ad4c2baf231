// Happens-before, by vector clocks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tutti::check {

/// A moment on a strand: a chain of events, each ordered after the last. A rank's own code is one
/// strand. Lanes and asynchronous transfers borrow others.
struct Moment {
  uint32_t strand = 0;
  uint32_t time = 0;  ///< 0 is before everything
};

/// For each strand, the last time that is known to have passed.
class Clock {
 public:
  uint32_t operator[](uint32_t strand) const { return strand < size() ? times_[strand] : 0; }
  bool follows(Moment moment) const { return (*this)[moment.strand] >= moment.time; }
  size_t size() const { return times_.size(); }

  void set(Moment moment) {
    if (moment.strand >= size()) times_.resize(moment.strand + 1);
    times_[moment.strand] = moment.time;
  }

  void join(const Clock& other) {
    if (other.size() > size()) times_.resize(other.size());
    std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                   [](uint32_t a, uint32_t b) { return std::max(a, b); });
  }

 private:
  std::vector<uint32_t> times_;
};

}  // namespace tutti::check
