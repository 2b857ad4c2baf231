#include "transport/net/child_flows.hpp"

#include <sys/eventfd.h>

namespace tutti {

// A rank's parent in the tree speaks first, with the child's key. So a line stands only once both
// ends are making that child, and a flow that an earlier attempt left behind does no harm.
class ChildFlows::Route final : public BootstrapRoute {
 public:
  Route(ChildFlows& flows, const BootstrapConfig& config, std::span<const int> ranks)
      : flows_(flows),
        hosts_(config.inherited->hosts),
        key_(config.key),
        purpose_(kFirstPurpose | static_cast<uint32_t>(key_.words[0])) {
    // Under the lock, so that the flow cannot arrive before this route is listed.
    const std::lock_guard lock(flows.mutex_);
    if (config.rank != 0) {
      flows.endpoint_.open(flows.peer_table_, ranks[parent_of(config.rank)], purpose_,
                           Connection::Kind::control);
    }
    entry_ = flows.wakers_.emplace(purpose_, waker_);
  }
  Route(const Route&) = delete;
  ~Route() override {
    const std::lock_guard lock(flows_.mutex_);
    flows_.wakers_.erase(entry_);
  }

  int parent_of(int rank) const override { return hosts_.parent_of(rank); }

  std::unique_ptr<Wire> reach_parent() override {
    for (std::unique_ptr<Wire>& flow : take(true)) calls_.push_back({std::move(flow)});
    for (Call& call : calls_) {
      if (call.received == sizeof call.key) continue;
      auto* rest = reinterpret_cast<char*>(&call.key) + call.received;
      call.received += call.flow->receive(std::array{iovec{rest, sizeof call.key - call.received}});
      if (call.received == sizeof call.key && call.key == key_) return std::move(call.flow);
    }
    return nullptr;
  }

  std::vector<std::unique_ptr<Wire>> admit() override {
    std::vector<std::unique_ptr<Wire>> callers = take(false);
    for (const auto& flow : callers) flow->send(std::array{iovec{&key_, sizeof key_}});
    return callers;
  }

  void close() override { calls_.clear(); }

  void watch(std::vector<pollfd>& fds, Time& until) override {
    eventfd_t rings = 0;
    if (eventfd_read(alarm_->get(), &rings) == 0) until = now();
    fds.push_back({alarm_->get(), POLLIN});
  }

  std::string hint() const override { return "Every member must make the same call."; }

 private:
  struct Call {
    std::unique_ptr<Wire> flow;
    JobKey key = {};
    size_t received = 0;
  };

  std::vector<std::unique_ptr<Wire>> take(bool dialled) {
    std::vector<std::unique_ptr<Wire>> taken;
    const std::lock_guard lock(flows_.mutex_);
    for (Endpoint::Arrival& arrival : flows_.kept_) {
      if (arrival.purpose != purpose_ || arrival.dialled != dialled || !arrival.flow) continue;
      arrival.flow->set_waker(waker_);
      taken.push_back(std::move(arrival.flow));
    }
    return taken;
  }

  ChildFlows& flows_;
  const Hosts hosts_;
  JobKey key_;
  const uint32_t purpose_;
  // A line may outlive the route, and still ring it.
  const std::shared_ptr<Descriptor> alarm_ =
      std::make_shared<Descriptor>(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an event counter");
  const std::function<void()> waker_ = [alarm = alarm_] { eventfd_write(alarm->get(), 1); };
  decltype(wakers_)::iterator entry_;
  std::vector<Call> calls_;
};

void ChildFlows::keep(Endpoint::Arrival arrival) {
  const std::lock_guard lock(mutex_);
  const auto [first, end] = wakers_.equal_range(arrival.purpose);
  kept_.push_back(std::move(arrival));
  kept_.remove_if([&](const Endpoint::Arrival& kept) {
    return !kept.flow || kept.flow->ended() || (kept.dialled && !wakers_.contains(kept.purpose));
  });
  for (auto route = first; route != end; ++route) route->second();
}

std::unique_ptr<BootstrapRoute> ChildFlows::open_route(const BootstrapConfig& config,
                                                       std::span<const int> ranks) {
  return std::make_unique<Route>(*this, config, ranks);
}

}  // namespace tutti
