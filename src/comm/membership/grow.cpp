#include "comm/membership/grow.hpp"

#include <numeric>

namespace tutti {
namespace {

using Role = Admission::Role;

// Without an address in the id, the parent's ranks still know where their rank 0 is.
void reach_rank_zero_as_before(BootstrapConfig& config, const PeerTable& parent) {
  if (parent.addresses.empty() || parent.listen_on.is_loopback()) return;
  config.machines = BootstrapConfig::Machines::several;
  if (config.root_address.is_known()) return;
  config.root_address = {.addresses = {parent.addresses[0].socket.ip}};
}

}  // namespace

std::shared_ptr<Communicator> grow(Communicator& parent, Role role, const tutti_unique_id& id,
                                   const tutti_grow_options& options) {
  if (options.count < 0 || options.count > kMaxRanks - parent.size()) {
    fail_argument("the count is {}, but must lie between 0 and {}.", options.count,
                  kMaxRanks - parent.size());
  }
  if (!(options.timeout >= 0)) {
    fail_argument("the timeout is {}, but must not be negative.", options.timeout);
  }
  parent.check_alive();
  const Settings& settings = parent.options().settings;
  const PeerTable& table = parent.fabric().peer_table();
  BootstrapConfig config =
      config_for_admission({.id = &id, .rendezvous = options.rendezvous}, settings);
  if (role == Role::member) reach_rank_zero_as_before(config, table);
  config.is_all_or_none = true;
  config.global_rank = table.members[parent.rank()].global_rank;

  std::vector<int> all(parent.size());
  std::iota(all.begin(), all.end(), 0);
  std::optional<Error> parents_trouble;
  const auto watch_parent = [&] {
    // The others may number their ranks otherwise, so they are told of no culprit.
    parents_trouble = parent.trouble_among(all);
    if (parents_trouble) throw Error(parents_trouble->status(), parents_trouble->what());
  };
  const double usual =
      parent.options().setup_timeout != 0 ? parent.options().setup_timeout : parent.timeout();
  const Admission::Terms terms{
      role,
      {JobKey::from_name("party " + table.session.hex()), parent.rank(), parent.size()},
      options.count,
      options.timeout != 0 ? options.timeout : usual,
      usual};
  const char* name = role == Role::member ? "grow" : "merge";
  std::optional<Admission> admission;
  try {
    admission.emplace(config, terms, settings.interface, [&] {
      watch_parent();
      parent.check_interrupt();
    });
    std::vector<int> parent_ranks(admission->config().size, -1);
    std::ranges::copy(all, parent_ranks.begin() + admission->first_rank());
    // A forced algorithm is not kept, since the newcomers know nothing of it.
    return parent.make_child(admission->config(), parent_ranks, parse_algorithm(settings.algorithm),
                             usual, [&] {
                               watch_parent();
                               admission->watch();
                             });
  } catch (const Error& error) {
    if (parents_trouble) throw parent.explain(*parents_trouble, name);
    if (!admission) throw parent.explain(error, name);
    const int culprit = error.culprit() - admission->first_rank();
    throw Error(error.status(), error.what(),
                culprit >= 0 && culprit < parent.size() ? culprit : -1);
  }
}

std::shared_ptr<Communicator> join_growing(const tutti_comm_options& given) {
  if (given.id == nullptr) fail_argument("a newcomer needs the id under which the others grow.");
  const CommOptions options = CommOptions::from(given);
  const double timeout =
      options.setup_timeout != 0 ? options.setup_timeout : options.settings.timeout;
  Admission admission(config_for_admission(given, options.settings),
                      {Role::newcomer, {JobKey::random(), 0, 1}, 0, timeout, timeout},
                      options.settings.interface, [&] { options.check_interrupt(0); });
  BootstrapConfig config = admission.config();
  if (config.global_rank < 0) config.global_rank = config.rank;
  return Communicator::join(config, options, [&] { admission.watch(); });
}

}  // namespace tutti
