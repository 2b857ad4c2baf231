#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/unix_socket.hpp"

namespace tutti {

class ConnectionManager;
class ProgressPool;

/// What a process's communicators share, because it must not multiply with them: connections,
/// threads and doorbells. Each part is made when first needed, and ends with its last user. Any
/// thread may call.
class Context {
 public:
  /// A doorbell that is one sleeper's alone while this lives.
  class DoorbellLoan {
   public:
    explicit DoorbellLoan(Context& context);
    DoorbellLoan(const DoorbellLoan&) = delete;
    ~DoorbellLoan();

    /// Null if the process is out of descriptors.
    const Doorbell* get() const { return held_.empty() ? nullptr : &held_.front(); }

   private:
    Context& context_;
    std::list<Doorbell> held_;
  };

  static std::shared_ptr<Context> of_this_process();

  std::shared_ptr<ConnectionManager> connections();
  /// Ranks that are threads of one process need each other to advance, and may be pinned apart. So
  /// each has a pool of its own, by its `place` among them.
  std::shared_ptr<ProgressPool> progress_pool(int place);
  /// Rings a doorbell of any process on this host.
  void ring(uint64_t doorbell) const { ringer_.ring(doorbell); }

 private:
  const Doorbell ringer_;
  std::mutex mutex_;
  std::list<Doorbell> spare_doorbells_;
  std::weak_ptr<ConnectionManager> connections_;
  std::map<int, std::weak_ptr<ProgressPool>> pools_;
};

}  // namespace tutti
