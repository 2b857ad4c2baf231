#pragma once

#include <functional>
#include <list>

#include "comm/calls/request.hpp"

namespace tutti {

/// A communicator's unfinished sends and receives, in the order posted.
class PendingMessages {
 public:
  using Handle = std::list<Operation*>::iterator;
  using Finish = std::function<void(Operation&)>;

  explicit PendingMessages(Finish finish) : finish_(std::move(finish)) {}

  Handle add(Operation& operation) { return all_.insert(all_.end(), &operation); }
  void finish(Handle handle) {
    Operation& operation = **handle;
    all_.erase(handle);
    finish_(operation);
  }

  const std::list<Operation*>& all() const { return all_; }
  void clear() { all_.clear(); }

 private:
  Finish finish_;
  std::list<Operation*> all_;
};

}  // namespace tutti
