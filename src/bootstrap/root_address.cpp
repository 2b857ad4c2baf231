#include "bootstrap/root_address.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <map>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "bootstrap/handshake.hpp"

namespace tutti {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kOwnUserOnlyFor{50};
constexpr std::chrono::seconds kNearbyOnlyFor{1};
constexpr std::chrono::seconds kResolveEvery{1};
// After a caller with another key file, the real rank has this long to show that it was a stranger.
constexpr std::chrono::seconds kRightKeyWithin{5};

// The first is for this user. Ranks need not agree on whether to use the second, which is for all.
std::vector<std::string> nearby_names(const BootstrapConfig& config) {
  const std::string job = JobKey::from_name(config.key.hex() + config.label).hex();
  std::vector names{fmt::format("tutti/{}/{}", geteuid(), job)};
  if (config.admits_other_users) {
    // The secret keeps users' jobs of one name apart. Anyone can read the name, so it is hashed.
    const Credentials hashed(config.key, fmt::format("{}\n{}", job, config.secret));
    names.push_back(fmt::format("tutti/all/{:02x}", fmt::join(hashed.key, "")));
  }
  return names;
}

// A name that is taken but answers nobody is the last meeting's. A child process that was being
// started just then holds it for a moment longer.
StreamListener take_name(const std::string& name, Deadline& deadline,
                         const std::function<void()>& watch) {
  for (;;) {
    if (StreamListener listener = StreamListener::at(name)) return listener;
    if (!StreamSocket::dial(name).ended() || deadline.has_passed()) {
      fail(TUTTI_ERROR_MISMATCH,
           "another process is rank 0 of this job already. Give each process its own rank, and "
           "each job its own id, MASTER_PORT or TUTTI_JOB_ID.");
    }
    watch();
    std::this_thread::sleep_for(kTick / 4);
  }
}

// Below those that Linux hands out by itself, and clear of torchrun's 29400 and 29500.
std::vector<uint16_t> ports_of(const BootstrapConfig& config) {
  constexpr int kCount = 8;
  constexpr int kFirst = 20000;
  constexpr int kRange = 9000;
  if (config.root_address.port != 0) return {config.root_address.port};
  const uint64_t start = config.key.words[0] ^ config.key.words[1];
  std::vector<uint16_t> ports(kCount);
  for (int i = 0; i < kCount; ++i) ports[i] = kFirst + (start % kRange + i) % kRange;
  return ports;
}

Credentials credentials_of(const BootstrapConfig& config) {
  Credentials credentials(config.key, config.secret);
  credentials.admits_other_users = config.admits_other_users;
  return credentials;
}

// Ranks that meet on a Unix socket never read the key file, and so need no home.
Credentials network_credentials_of(const BootstrapConfig& config) {
  Credentials credentials(config.key,
                          config.secret + (config.key_file ? config.key_file->read() : ""));
  credentials.encryption = config.encryption;
  return credentials;
}

// When the network comes into play. A job that may be on one machine first gets time to prove so.
Time network_from(const BootstrapConfig& config, Time start) {
  if (config.machines == BootstrapConfig::Machines::one) return Time::max();
  return config.machines == BootstrapConfig::Machines::several ? start : start + kNearbyOnlyFor;
}

StreamListener listen_on_network(const BootstrapConfig& config, const std::string& interface) {
  // The rendezvous may be on another network than the one that is chosen for data.
  IpAddress address = config.root_address.listen_on;
  if (!interface.empty()) {
    const std::vector<IpAddress> own = interface_addresses(interface);
    const auto named = std::ranges::find_first_of(own, config.root_address.addresses);
    if (named != own.end()) address = *named;
  }
  const std::vector<uint16_t> ports = ports_of(config);
  for (const uint16_t port : ports) {
    if (StreamListener listener = StreamListener::at({address, port})) return listener;
  }
  fail(TUTTI_ERROR_RESOURCES,
       "rank 0 cannot listen, for other programs hold port {}. Set TUTTI_RENDEZVOUS to host:port "
       "with a free one.",
       fmt::join(ports, ", "));
}

// Throws, unless the job may still turn out to need no network. Then it returns a hint.
std::string do_without_network(const BootstrapConfig& config, const Error& error) {
  if (config.machines != BootstrapConfig::Machines::unknown) throw Error(error);
  return fmt::format("Other hosts were not tried, for {}", error.what());
}

// Tries all ways to rank 0 at once, again and again, until one passes the handshake.
class Search final : public BootstrapRoute {
 public:
  explicit Search(const BootstrapConfig& config)
      : config_(config),
        credentials_(credentials_of(config)),
        resolve_at_(network_from(config, now())) {
    for (const std::string& name : nearby_names(config)) {
      Way& way = ways_.emplace_back();
      way.name = name;
      // Most ranks are rank 0's own user's, and get through without a second call.
      if (ways_.size() > 1) way.next_try = now() + kOwnUserOnlyFor;
    }
  }

  int parent_of(int /*rank*/) const override { return 0; }

  std::unique_ptr<Wire> reach_parent() override {
    if (now() >= resolve_at_) add_network_ways();
    for (Way& way : ways_) {
      if (now() >= way.next_try) start(way);
      if (!way.connector) continue;
      const Connector::State state = way.connector->advance();
      if (state == Connector::State::accepted) return take(way.connector->take());
      if (state != Connector::State::pending) retire(way, state);
    }
    return nullptr;
  }

  std::vector<std::unique_ptr<Wire>> admit() override { return {}; }
  void close() override { ways_.clear(); }
  IpAddress own_address() const override { return own_address_; }
  IpAddress rank_zero_address() const override { return rank_zero_address_; }

  void watch(std::vector<pollfd>& fds, Time& until) override {
    for (const Way& way : ways_) {
      until = std::min(until, way.next_try);
      if (way.connector) fds.push_back({way.connector->fd(), POLLIN});
    }
  }

  std::string hint() const override {
    if (!network_credentials_ || ways_.empty()) return network_trouble_;
    const auto way = std::ranges::find_if(ways_, [](const Way& w) { return w.name.empty(); });
    if (way == ways_.end()) {
      return fmt::format("The name \"{}\" is not known here.", config_.root_address.name);
    }
    return fmt::format(
        "It was sought at {} ({}). Check that address and any firewall, or set TUTTI_RENDEZVOUS.",
        way->address->text(), way->outcome);
  }

 private:
  struct Way {
    std::string name;                      // of a Unix socket
    std::optional<SocketAddress> address;  // or else
    std::unique_ptr<Connector> connector;
    Time next_try;
    std::chrono::microseconds pause{100};
    std::chrono::seconds patience = Connector::kFirstPatience;
    std::string outcome = "no answer";
  };

  // A rank on rank 0's machine may have got through by any of its addresses, even a useless one.
  std::unique_ptr<Wire> take(ProvedWire proved) {
    if (crosses_machines(proved.local, proved.remote)) {
      own_address_ = proved.local;
      rank_zero_address_ = proved.remote;
    }
    return std::move(proved.wire);
  }

  void add_network_ways() {
    resolve_at_ = Time::max();
    try {
      if (!network_credentials_) network_credentials_ = network_credentials_of(config_);
    } catch (const Error& error) {
      network_trouble_ = do_without_network(config_, error);
      return;
    }
    const RootAddress& root_address = config_.root_address;
    std::vector<IpAddress> addresses = root_address.addresses;
    if (!root_address.name.empty()) {
      std::ranges::copy(resolve(root_address.name), std::back_inserter(addresses));
    }
    for (const IpAddress& address : addresses) {
      for (const uint16_t port : ports_of(config_)) {
        Way& way = ways_.emplace_back();
        way.address = {address, port};
        way.pause = milliseconds(2);
      }
    }
    if (!ways_.back().address) resolve_at_ = now() + kResolveEvery;
  }

  void start(Way& way) {
    if (way.connector) way.patience *= 2;
    way.connector = std::make_unique<Connector>(
        way.address ? StreamSocket::dial(*way.address) : StreamSocket::dial(way.name),
        way.address ? network_credentials_.value_or(credentials_) : credentials_,
        Introduction{config_.rank, 0, 0});
    way.next_try = way.address ? now() + way.patience : Time::max();
  }

  void retire(Way& way, Connector::State state) const {
    const int error = way.connector->error();
    if (state == Connector::State::stranger && !way.address) {
      fail(TUTTI_ERROR_MISMATCH,
           "a process of another user claims to be rank 0. Run all ranks as one user, or set "
           "TUTTI_SECRET on all of them.");
    }
    if (state == Connector::State::rejected && way.address && config_.key_file) {
      throw Error(TUTTI_ERROR_MISMATCH,
                  "rank 0's host has another key than this one. " + config_.key_file->remedy(), 0);
    }
    if (state == Connector::State::rejected) {
      throw Error(
          TUTTI_ERROR_MISMATCH,
          "rank 0 does not accept this rank's secret. Set the same TUTTI_SECRET on every rank.", 0);
    }
    way.outcome = state == Connector::State::stranger ? "another program answers"
                  : error != 0                        ? std::generic_category().message(error)
                                                      : "it hung up";
    way.connector.reset();
    const milliseconds longest(!way.address ? 5 : state == Connector::State::stranger ? 1000 : 100);
    way.pause = std::min<std::chrono::microseconds>(2 * way.pause, longest);
    way.next_try = now() + way.pause;
  }

  const BootstrapConfig& config_;
  Credentials credentials_;
  std::optional<Credentials> network_credentials_;
  std::string network_trouble_;

  Time resolve_at_;
  std::vector<Way> ways_;
  IpAddress own_address_;
  IpAddress rank_zero_address_;
};

class Reception final : public BootstrapRoute {
 public:
  Reception(const BootstrapConfig& config, std::string interface, Deadline& deadline,
            const std::function<void()>& watch)
      : config_(config), interface_(std::move(interface)) {
    if (config.size == 1) return;
    acceptor_.emplace();
    for (const std::string& name : nearby_names(config)) {
      acceptor_->add(take_name(name, deadline, watch), credentials_of(config));
    }
    network_at_ = network_from(config, now());
  }

  int parent_of(int /*rank*/) const override { return 0; }
  std::unique_ptr<Wire> reach_parent() override { return nullptr; }

  std::vector<std::unique_ptr<Wire>> admit() override {
    std::vector<std::unique_ptr<Wire>> wires;
    if (!acceptor_) return wires;
    if (now() >= network_at_) open_port(*acceptor_);
    for (ProvedWire& proved : acceptor_->admit()) {
      admitted_.insert(proved.introduction.from);
      wires.push_back(std::move(proved.wire));
    }
    if (acceptor_->rejections() != 0) {
      hint_ = config_.key_file ? "A caller had another key. " + config_.key_file->remedy()
                               : "A caller did not know the secret: check TUTTI_SECRET.";
    }
    if (config_.key_file) check_keys(acceptor_->take_rejected_ranks(), *config_.key_file);
    return wires;
  }

  void close() override { acceptor_.reset(); }
  void watch(std::vector<pollfd>& fds, Time& /*until*/) override {
    if (acceptor_) acceptor_->watch(fds);
  }
  std::string hint() const override { return hint_; }

 private:
  void open_port(Acceptor& acceptor) {
    network_at_ = Time::max();
    std::optional<Credentials> credentials;
    try {
      credentials = network_credentials_of(config_);
    } catch (const Error& error) {
      hint_ = do_without_network(config_, error);
      return;
    }
    StreamListener listener = listen_on_network(config_, interface_);
    hint_ = fmt::format("Other hosts must be able to reach rank 0's at port {}.", listener.port());
    acceptor.add(std::move(listener), *credentials);
  }

  // Hosts that share no home make different keys unasked, and must not wait out the timeout.
  void check_keys(const std::set<int>& rejected, const KeyFile& key_file) {
    for (const int rank : rejected) {
      if (rank > 0 && rank < config_.size) doubted_.try_emplace(rank, kRightKeyWithin);
    }
    for (auto& [rank, deadline] : doubted_) {
      if (admitted_.contains(rank) || !deadline.has_passed()) continue;
      throw Error(
          TUTTI_ERROR_MISMATCH,
          fmt::format("rank {}'s host has another key than rank 0's. {}", rank, key_file.remedy()),
          rank);
    }
  }

  const BootstrapConfig& config_;
  std::set<int> admitted_;
  std::map<int, Deadline> doubted_;
  std::string interface_;
  std::optional<Acceptor> acceptor_;
  Time network_at_ = Time::max();
  std::string hint_;
};

}  // namespace

std::unique_ptr<BootstrapRoute> open_root_route(const BootstrapConfig& config,
                                                const std::string& interface, Deadline& deadline,
                                                const std::function<void()>& watch) {
  if (config.rank != 0) return std::make_unique<Search>(config);
  return std::make_unique<Reception>(config, interface, deadline, watch);
}

void fail_absent(const std::vector<int>& ranks, double timeout, const std::string& hint) {
  constexpr const char* kOnThisHost =
      "They were expected on this host, and as this user unless all know an id or TUTTI_SECRET. "
      "Ranks that different launchers start need one TUTTI_JOB_ID.";
  throw Error(TUTTI_ERROR_TIMEOUT,
              fmt::format("{} did not join in time (the timeout is {:g} s). Check that every rank "
                          "started, with the same job or id. {}",
                          name_ranks(ranks), timeout, hint.empty() ? kOnThisHost : hint),
              ranks.front());
}

}  // namespace tutti
