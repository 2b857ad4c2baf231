#include "bootstrap/config.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "bootstrap/launcher.hpp"
#include "bootstrap/root_address.hpp"

namespace tutti {
namespace {

using Machines = BootstrapConfig::Machines;

constexpr std::array<char, 8> kIdMark{'t', 'u', 't', 't', 'i', '\0', '\0', '\1'};  // version last

struct Id {
  std::array<char, 8> mark = kIdMark;
  JobKey key{};
  JobKey secret{};
  /// Each is its length, 4 or 16, and then its bytes. Zeros follow the last.
  std::array<uint8_t, 88> addresses{};
};

std::vector<IpAddress> addresses_in(const Id& id) {
  std::vector<IpAddress> addresses;
  for (size_t at = 0; at < id.addresses.size();) {
    const size_t length = id.addresses[at++];
    if ((length != 4 && length != 16) || at + length > id.addresses.size()) break;
    IpAddress& address = addresses.emplace_back(IpAddress::v4(&id.addresses[at]));
    if (length == 16) std::copy_n(&id.addresses[at], length, address.bytes.begin());
    at += length;
  }
  return addresses;
}

Machines machines_of(int local_size, int size) {
  if (local_size < 0 || local_size > size) {
    fail_argument("local_size is {}, but must lie between 0 and the size, {}.", local_size, size);
  }
  if (local_size == 0) return Machines::unknown;
  return local_size == size ? Machines::one : Machines::several;
}

bool names_root_address(const tutti_comm_options& options) {
  return options.rendezvous != nullptr && *options.rendezvous != '\0';
}

BootstrapConfig config_from_id(const tutti_comm_options& options, const Settings& settings) {
  const auto id = std::bit_cast<Id>(*options.id);
  if (id.mark != kIdMark) {
    fail_argument("the unique id is not one that Tutti made. Pass on all {} of its bytes.",
                  sizeof id);
  }
  BootstrapConfig config{id.key, options.rank, options.size, Machines::unknown};
  // Not among the braces: if the second threw, GCC 12 would destroy the first twice.
  config.root_address.addresses = addresses_in(id);
  config.secret = id.secret.hex();
  config.admits_other_users = id.secret != JobKey{};
  if (id.secret == JobKey{}) config.key_file.emplace(settings.key_file);
  // The launcher speaks of its whole job. Any other group may have ranks from elsewhere.
  const LauncherHints hints = launcher_hints();
  if (hints.size > 1) config.global_rank = hints.rank;
  const bool whole_job = config.size != 0 && hints.size == config.size;
  if (whole_job) config.machines = machines_of(std::min(hints.local_size, hints.size), hints.size);
  // An id that was made from a name is the same in a rerun, which must not take in an orphan.
  if (whole_job && id.secret == JobKey{}) {
    config.origin = hints.origin;
    config.check_launcher = hints.check_launcher;
  }
  if (config.root_address.is_known()) return config;
  if (!settings.rendezvous.empty()) {
    config.root_address = RootAddress::parse(settings.rendezvous);
  } else if (whole_job) {
    config.root_address = RootAddress::at(hints.rendezvous);
  }
  return config;
}

// Ends a wait for the launcher if the caller interrupts it, or by `time_out`.
std::function<void()> launcher_watch(const tutti_comm_options& options, const Settings& settings,
                                     void (*time_out)(double timeout)) {
  const double timeout = options.setup_timeout != 0 ? options.setup_timeout
                         : options.timeout != 0     ? options.timeout
                                                    : settings.timeout;
  return [=, deadline = Deadline(timeout)]() mutable {
    if (options.interrupted != nullptr && options.interrupted(options.interrupted_context) != 0) {
      fail(TUTTI_ERROR_INTERRUPTED, "this rank was interrupted while it asked the launcher.");
    }
    if (deadline.has_passed()) time_out(timeout);
  };
}

BootstrapConfig config_from_launcher(tutti_comm_options options, const Settings& settings) {
  ask_launcher_for_size(launcher_watch(options, settings, [](double timeout) {
    fail(TUTTI_ERROR_TIMEOUT, "the launcher did not tell the job's size within {:g} s.", timeout);
  }));
  const LaunchInfo launch_info = launch_info_from_launcher(settings);
  BootstrapConfig config{
      launch_info.key, launch_info.rank, launch_info.size,
      machines_of(std::min(launch_info.local_size, launch_info.size), launch_info.size),
      settings.rendezvous.empty() ? RootAddress::at(launch_info.rendezvous)
                                  : RootAddress::parse(settings.rendezvous)};
  config.key_file.emplace(settings.key_file);
  config.origin = launch_info.origin;
  config.check_launcher = launch_info.check_launcher;
  if (config.machines != Machines::several || config.root_address.is_known() ||
      names_root_address(options))
    return config;
  const std::optional<tutti_unique_id> id = id_through_launcher(
      make_unique_id(settings), launcher_watch(options, settings, [](double timeout) {
        fail_absent({0}, timeout, "The launcher has not heard from it.");
      }));
  if (!id) return config;
  options.id = &*id;
  options.rank = launch_info.rank;
  options.size = launch_info.size;
  return config_from_id(options, settings);
}

// Lays the options and the settings over what the id or the launcher has said.
void complete(BootstrapConfig& config, const tutti_comm_options& options,
              const Settings& settings) {
  config.secret += '\n' + settings.secret;
  if (!settings.secret.empty()) config.key_file.reset();
  config.encryption = settings.encryption;
  if (names_root_address(options)) {
    config.root_address = RootAddress::parse(options.rendezvous);
    // A bare address may only be choosing a network, for a job that turns out to need none.
    if (config.root_address.port != 0 || config.root_address.listen_on.is_loopback())
      config.machines = Machines::several;
  }
  if (options.local_size != 0) config.machines = machines_of(options.local_size, config.size);
  // Users are hosts of their own, so a caller who vouches for one host has vouched for one user.
  config.admits_other_users |= !settings.secret.empty();
  config.admits_other_users &= options.local_size != config.size;
  if (config.size == 1 || settings.transport == Transport::shm ||
      (config.machines == Machines::unknown && config.root_address.is_this_machine())) {
    config.machines = Machines::one;
  }
  if (config.machines == Machines::several && !config.root_address.is_known()) {
    if (!own_addresses().empty()) {
      fail_argument(
          "this job has ranks on several hosts, but nothing says where rank 0 is. Set "
          "TUTTI_RENDEZVOUS to its host on every rank.");
    }
    // A machine that has only loopback holds all the hosts, as labels or as users.
    config.root_address = RootAddress::at("localhost");
  }
  if (options.global_ranks != nullptr) {
    config.members = members_from({options.global_ranks, static_cast<size_t>(config.size)});
    config.global_rank = options.global_ranks[config.rank];
  }
  if (names_root_address(options) && config.machines != Machines::one) config.label = settings.host;
}

}  // namespace

RootAddress RootAddress::at(const std::string& host) {
  const std::optional<IpAddress> address =
      host == "localhost" ? IpAddress::loopback() : IpAddress::parse(host);
  if (!address) return {.name = host};
  // A name may resolve to loopback here and still reach us from elsewhere. A number cannot.
  return {.addresses = {*address}, .listen_on = address->is_loopback() ? *address : IpAddress()};
}

RootAddress RootAddress::parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  const bool has_port =
      colon != std::string::npos && !text.ends_with(']') && !IpAddress::parse(text);
  std::string host = has_port ? text.substr(0, colon) : text;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  RootAddress root_address = RootAddress::at(host);
  bool good =
      root_address.is_known() && root_address.name.find_first_of(":[]/ \t") == std::string::npos;
  if (has_port) {
    root_address.port = parse_number<uint16_t>(text.substr(colon + 1)).value_or(0);
    good &= root_address.port != 0;
  }
  if (!good) {
    fail_argument(
        "the rendezvous (TUTTI_RENDEZVOUS) is \"{}\". Give rank 0's host, or host:port with a port "
        "from 1 to 65535.",
        text);
  }
  return root_address;
}

tutti_unique_id make_unique_id(const Settings& settings) {
  Id id{.key = JobKey::random(), .secret = JobKey::random()};
  size_t at = 0;
  for (const IpAddress& address :
       settings.interface.empty() ? own_addresses() : interface_addresses(settings.interface)) {
    const uint8_t length = address.is_v4() ? 4 : 16;
    if (at + 1 + length > id.addresses.size()) break;
    id.addresses[at] = length;
    std::copy_n(address.bytes.end() - length, length, &id.addresses[at + 1]);
    at += 1 + length;
  }
  return std::bit_cast<tutti_unique_id>(id);
}

tutti_unique_id make_unique_id(std::string_view name) {
  return std::bit_cast<tutti_unique_id>(Id{.key = JobKey::from_name(name)});
}

BootstrapConfig config_for(const tutti_comm_options& options, const Settings& settings) {
  BootstrapConfig config = options.id != nullptr ? config_from_id(options, settings)
                                                 : config_from_launcher(options, settings);
  if (config.size < 1 || config.rank < 0 || config.rank >= config.size) {
    fail_argument("there is no rank {} of {}. Ranks count from 0, and the size from 1.",
                  config.rank, config.size);
  }
  complete(config, options, settings);
  return config;
}

BootstrapConfig config_for_admission(tutti_comm_options options, const Settings& settings) {
  options.rank = -1;
  options.size = options.local_size = 0;
  options.global_ranks = nullptr;
  BootstrapConfig config = config_from_id(options, settings);
  config.size = 2;
  // Whoever names rank 0's address expects callers from elsewhere, and should not wait for them.
  if (names_root_address(options) || !settings.rendezvous.empty()) {
    config.machines = Machines::several;
  }
  complete(config, options, settings);
  config.size = 0;  // no rank is expected, so none can be missed for having another key
  return config;
}

}  // namespace tutti
