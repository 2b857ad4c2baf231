#include "context/context.hpp"

#include "context/connection_manager.hpp"
#include "context/progress_pool.hpp"

namespace tutti {
namespace {

template <class T>
std::shared_ptr<T> share(std::weak_ptr<T>& known, std::mutex& mutex) {
  const std::lock_guard lock(mutex);
  std::shared_ptr<T> object = known.lock();
  if (!object) known = object = std::make_shared<T>();
  return object;
}

}  // namespace

std::shared_ptr<Context> Context::of_this_process() {
  struct Current {
    std::mutex mutex;
    std::weak_ptr<Context> context;
  };
  auto& current = per_process<Current>();
  return share(current.context, current.mutex);
}

std::shared_ptr<ConnectionManager> Context::connections() { return share(connections_, mutex_); }

std::shared_ptr<ProgressPool> Context::progress_pool(int place) {
  std::unique_lock lock(mutex_);
  std::weak_ptr<ProgressPool>& known = pools_[place];
  lock.unlock();
  return share(known, mutex_);
}

Context::DoorbellLoan::DoorbellLoan(Context& context) : context_(context) {
  const std::lock_guard lock(context.mutex_);
  std::list<Doorbell>& spare = context.spare_doorbells_;
  try {
    if (spare.empty()) spare.emplace_back();
    held_.splice(held_.end(), spare, spare.begin());
  } catch (const Error& error) {
    if (error.status() != TUTTI_ERROR_RESOURCES) throw;
  }
}

Context::DoorbellLoan::~DoorbellLoan() {
  const std::lock_guard lock(context_.mutex_);
  context_.spare_doorbells_.splice(context_.spare_doorbells_.end(), held_);
}

}  // namespace tutti
