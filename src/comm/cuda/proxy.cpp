#include "comm/cuda/proxy.hpp"

#include <set>

#include "base/thread.hpp"

namespace tutti::cuda {
namespace {

// A request tells nobody when it is done, so those under way are polled, ever more seldom.
constexpr std::chrono::microseconds kShortestNap{10};
constexpr std::chrono::microseconds kLongestNap{1000};

// Release, paired with the stream's wait: its copy finds what the call has written.
void tell_stream(const Proxy::Step& step) {
  std::atomic_ref(*step.word).store(step.value, std::memory_order_release);
}

}  // namespace

Proxy::Proxy(Communicator& communicator, Communicator& side)
    : communicator_(communicator), side_(side) {
  threads_.reserve(2);
  try {
    threads_.push_back(start_background_thread("tutti-proxy", [this] { run_collectives(); }));
    threads_.push_back(start_background_thread("tutti-proxy", [this] { run_messages(); }));
  } catch (...) {
    stop();
    throw;
  }
}

Proxy::~Proxy() { stop(); }

void Proxy::stop() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Proxy::enqueue(const Queue& queue, std::vector<Step> steps) {
  if (queue.capture != 0) {
    const auto run = [](void* context) {
      const Job& job = *static_cast<Job*>(context);
      job.proxy->take(job.steps);
    };
    return runtime().call(queue.stream, run, &captured_.emplace_back(Job{this, std::move(steps)}));
  }
  const auto run_once = [](void* context) {
    const std::unique_ptr<Job> job(static_cast<Job*>(context));
    job->proxy->take(job->steps);
  };
  auto job = std::make_unique<Job>(Job{this, std::move(steps)});
  runtime().call(queue.stream, run_once, job.get());
  std::ignore = job.release();
}

void Proxy::take(const std::vector<Step>& steps) {
  const std::lock_guard lock(mutex_);
  for (const Step& step : steps) {
    step.collective ? collectives_.push_back(step) : messages_.push_back({step});
  }
  changed_.notify_all();
}

void Proxy::attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception&) {
    const Error error = side_.fabric().host().failure().value_or(current_error());
    communicator_.fabric().fail(error.within("a device call"));
    side_.fabric().fail(error);
  }
}

void Proxy::run_collectives() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return closing_ || !collectives_.empty(); });
    if (collectives_.empty()) return;
    const Step step = std::move(collectives_.front());
    collectives_.pop_front();
    lock.unlock();
    attempt(step.collective);
    tell_stream(step);
    lock.lock();
  }
}

// A receive takes the next message whatever its tag, as one between windows does.
void Proxy::start(Transfer& transfer) {
  tutti_call message = transfer.step.message;
  if (message.kind == TUTTI_RECV) {
    message.tag = TUTTI_ANY_TAG;
    message.envelope = &transfer.envelope;
  }
  transfer.request = side_.start(side_.check_batch({&message, 1}));
}

void Proxy::check(const Transfer& transfer) {
  side_.wait(*transfer.request);
  const tutti_call& wanted = transfer.step.message;
  const tutti_envelope& came = transfer.envelope;
  const bool is_short = came.count != wanted.count;
  if (wanted.kind != TUTTI_RECV ||
      (!is_short && (came.tag == wanted.tag || wanted.tag == TUTTI_ANY_TAG))) {
    return;
  }
  throw Error(
      TUTTI_ERROR_MISMATCH,
      fmt::format("rank {} sent {}, but rank {} expects {}. On devices, receive each rank's "
                  "messages in the order sent, with their own counts.",
                  wanted.peer, is_short ? "a short message" : fmt::format("tag {}", came.tag),
                  side_.rank(), is_short ? "a longer one" : fmt::format("tag {}", wanted.tag)),
      wanted.peer);
}

void Proxy::run_messages() {
  std::list<Transfer> under_way;
  for (auto nap = kShortestNap;; nap = std::min(nap + nap / 4, kLongestNap)) {
    std::list<Transfer> arrivals;
    {
      std::unique_lock lock(mutex_);
      const auto has_news = [&] { return !messages_.empty() || (closing_ && under_way.empty()); };
      under_way.empty() ? changed_.wait(lock, has_news)
                        : void(changed_.wait_for(lock, nap, has_news));
      if (messages_.empty() && under_way.empty()) return;
      arrivals.swap(messages_);
    }
    for (Transfer& transfer : arrivals) attempt([&] { start(transfer); });
    if (!arrivals.empty()) nap = kShortestNap;
    under_way.splice(under_way.end(), arrivals);

    std::set<uint32_t*> held_up;
    under_way.remove_if([&](const Transfer& transfer) {
      const auto& request = transfer.request;
      const bool is_unfinished = request && !request->done.load(std::memory_order_acquire);
      // A message times out only while someone waits for it. The stream does, for a flow's first.
      if (is_unfinished && held_up.insert(transfer.step.word).second) request->waiters = 1;
      if (held_up.contains(transfer.step.word)) return false;
      if (request) attempt([&] { check(transfer); });
      tell_stream(transfer.step);
      nap = kShortestNap;
      return true;
    });
  }
}

}  // namespace tutti::cuda
