#include "comm/membership/grow.hpp"

#include <numeric>

namespace tutti {
namespace {

using Role = Admission::Role;

// The id or TUTTI_RENDEZVOUS may name the host of a rank 0 that a shrink has replaced since. The
// parent's ranks know where it is now. To rank 0 itself, an address only says where to listen.
void reach_rank_zero_as_before(BootstrapConfig& config, const PeerTable& parent) {
  if (parent.addresses.empty() || parent.listen_on.is_loopback()) return;
  config.machines = BootstrapConfig::Machines::several;
  if (parent.rank == 0 && config.root_address.is_known()) return;
  std::vector<IpAddress>& addresses = config.root_address.addresses;
  const IpAddress present = parent.addresses[0].socket.ip;
  if (std::ranges::count(addresses, present) == 0) addresses.push_back(present);
}

template <class SetUp>
std::shared_ptr<Communicator> set_up_after(Admission& admission, const SetUp& set_up) {
  try {
    std::shared_ptr<Communicator> child = set_up();
    child->grow_doubts().note_parents(admission.parents());
    return child;
  } catch (...) {
    if_memory_allows([&, error = current_error()] { admission.tell(error); });
    throw;
  }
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
  std::optional<Admission> admission;
  const auto watch_parent = [&] {
    parents_trouble = parent.trouble_among(all);
    if (!parents_trouble) return;
    // The others hear of it, so the culprit goes by its new number.
    const int culprit = parents_trouble->culprit();
    throw Error(parents_trouble->status(), parents_trouble->what(),
                admission && culprit >= 0 ? culprit + admission->first_rank() : culprit);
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
  try {
    admission.emplace(config, terms, settings.interface, [&] {
      watch_parent();
      parent.check_interrupt();
    });
    std::vector<int> parent_ranks(admission->config().size, -1);
    std::ranges::copy(all, parent_ranks.begin() + admission->first_rank());
    // A forced algorithm is not kept, since the newcomers know nothing of it.
    return set_up_after(*admission, [&] {
      return parent.make_child(admission->config(), parent_ranks,
                               parse_algorithm(settings.algorithm), usual, [&] {
                                 watch_parent();
                                 admission->watch();
                               });
    });
  } catch (const Error& error) {
    if (admission) parent.grow_doubts().note_failed_grow(parent.collectives_succeeded());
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
  return set_up_after(
      admission, [&] { return Communicator::join(config, options, [&] { admission.watch(); }); });
}

}  // namespace tutti
