// Making, steering and ending communicators.

#include <tutti/recovery.h>

#include "api/boundary.hpp"
#include "comm/membership/grow.hpp"
#include "comm/membership/shrink.hpp"

using namespace tutti;

namespace {

constexpr size_t kFirstOptionsSize =
    offsetof(tutti_comm_options, interrupted_context) + sizeof(void*);

constexpr size_t kFirstShrinkOptionsSize = offsetof(tutti_shrink_options, timeout) + sizeof(double);

constexpr size_t kFirstGrowOptionsSize = offsetof(tutti_grow_options, rendezvous) + sizeof(char*);

constexpr const char* kPlace = "the place for the new communicator";

template <class Make>
tutti_status create(tutti_comm** result, Make make) {
  return guarded([&] {
    required(result, kPlace) = nullptr;
    if (std::shared_ptr<Communicator> made = make()) *result = new tutti_comm{std::move(made)};
  });
}

tutti_status grow_as(Admission::Role role, tutti_comm* parent, const tutti_unique_id* id,
                     const tutti_grow_options* options, tutti_comm** child) {
  return create(child, [&] {
    return grow(open(parent), role, required(id, "id"),
                options != nullptr ? read_sized(options, kFirstGrowOptionsSize, "the options")
                                   : tutti_grow_options{});
  });
}

}  // namespace

tutti_comm_options tutti::read_comm_options(const tutti_comm_options* options) {
  return read_sized(options, kFirstOptionsSize, "the options");
}

tutti_status tutti_unique_id_create(tutti_unique_id* id) {
  return guarded([&] { required(id, "id") = make_unique_id(Settings::from_environment()); });
}

tutti_status tutti_unique_id_from_name(const char* name, tutti_unique_id* id) {
  return guarded(
      [&] { required(id, "id") = make_unique_id(std::string_view(&required(name, "name"))); });
}

tutti_status tutti_unique_id_in_job(const char* name, tutti_unique_id* id) {
  return guarded([&] {
    required(id, "id") = make_unique_id(job_name_on_host() + '\n' + &required(name, "name"));
  });
}

tutti_status tutti_comm_init(tutti_comm** comm) {
  const tutti_comm_options defaults{.struct_size = sizeof defaults};
  return tutti_comm_init_with(&defaults, comm);
}

tutti_status tutti_comm_init_with(const tutti_comm_options* options, tutti_comm** comm) {
  return create(comm, [&] {
    const tutti_comm_options given = read_comm_options(options);
    const CommOptions checked = CommOptions::from(given);
    return Communicator::join(config_for(given, checked.settings), checked);
  });
}

tutti_status tutti_comm_split(tutti_comm* parent, int color, int key, tutti_comm** child) {
  if (child == nullptr) {
    return guarded([&] { refuse_null(open(parent), {TUTTI_ALL_GATHER}, kPlace); });
  }
  return create(child, [&] { return open(parent).split(color, key); });
}

tutti_status tutti_comm_subgroup(tutti_comm* parent, const int* ranks, int count,
                                 tutti_comm** child) {
  return create(child, [&] {
    if (count < 1) fail_argument("the list has {} ranks, but needs at least one.", count);
    return open(parent).subgroup({&required(ranks, "the list"), static_cast<size_t>(count)});
  });
}

tutti_status tutti_comm_shrink(tutti_comm* parent, const tutti_shrink_options* options,
                               tutti_comm** child) {
  return create(child, [&] {
    open(parent);
    const tutti_shrink_options given =
        options != nullptr ? read_sized(options, kFirstShrinkOptionsSize, "the options")
                           : tutti_shrink_options{};
    if (given.exclude_count < 0) fail_argument("exclude_count is {}.", given.exclude_count);
    if (given.exclude_count > 0) required(given.exclude, "the list of ranks to exclude");
    if ((given.flags & ~(TUTTI_SHRINK_ABORT | TUTTI_SHRINK_WITHOUT_MAJORITY)) != 0) {
      fail_argument(
          "the flags are {:#x}, but there are only TUTTI_SHRINK_ABORT and "
          "TUTTI_SHRINK_WITHOUT_MAJORITY.",
          given.flags);
    }
    return shrink(parent->communicator, {{given.exclude, static_cast<size_t>(given.exclude_count)},
                                         (given.flags & TUTTI_SHRINK_ABORT) != 0,
                                         (given.flags & TUTTI_SHRINK_WITHOUT_MAJORITY) != 0,
                                         given.timeout});
  });
}

tutti_status tutti_comm_grow(tutti_comm* parent, const tutti_unique_id* id,
                             const tutti_grow_options* options, tutti_comm** child) {
  return grow_as(Admission::Role::member, parent, id, options, child);
}

tutti_status tutti_comm_merge(tutti_comm* parent, const tutti_unique_id* id,
                              const tutti_grow_options* options, tutti_comm** child) {
  return grow_as(Admission::Role::newcomer, parent, id, options, child);
}

tutti_status tutti_comm_join(const tutti_comm_options* options, tutti_comm** comm) {
  return create(comm, [&] { return join_growing(read_comm_options(options)); });
}

int tutti_comm_parent_rank(const tutti_comm* comm, int rank) {
  if (comm == nullptr) return -1;
  const std::vector<int>& ranks = comm->communicator->parent_ranks();
  return rank >= 0 && rank < std::ssize(ranks) ? ranks[rank] : -1;
}

tutti_status tutti_comm_destroy(tutti_comm* comm) {
  return guarded([&] {
    if (comm == nullptr) return;
    const bool inherited = comm->communicator->inherited();
    if (!inherited) comm->communicator->close();
    dispose(comm, inherited);
  });
}

tutti_status tutti_comm_abort(tutti_comm* comm, const char* reason) {
  return guarded([&] {
    open(comm).abort(TUTTI_ERROR_ABORTED,
                     fmt::format("aborted the communicator ({}).",
                                 reason != nullptr ? reason : "no reason given"));
  });
}

tutti_status tutti_comm_status(tutti_comm* comm) {
  return guarded([&] { open(comm).check_alive(); });
}

int tutti_comm_rank(const tutti_comm* comm) {
  return comm != nullptr ? comm->communicator->rank() : -1;
}

int tutti_comm_size(const tutti_comm* comm) {
  return comm != nullptr ? comm->communicator->size() : -1;
}

int tutti_comm_host(const tutti_comm* comm, int rank) {
  return rank >= 0 && rank < tutti_comm_size(comm) ? comm->communicator->hosts().of(rank) : -1;
}

tutti_status tutti_comm_set_timeout(tutti_comm* comm, double seconds) {
  return guarded([&] {
    if (!(seconds > 0)) {
      fail_argument("the timeout is {}, but must be positive. INFINITY means never.", seconds);
    }
    open(comm).set_timeout(seconds);
  });
}

tutti_status tutti_comm_set_algorithm(tutti_comm* comm, const char* algorithm) {
  return guarded([&] { open(comm).force(parse_algorithm(&required(algorithm, "the algorithm"))); });
}

tutti_status tutti_comm_share(tutti_comm* comm, void* mine, size_t bytes, void** peers) {
  return guarded([&] {
    if (peers == nullptr) refuse_null(open(comm), {TUTTI_ALL_GATHER}, "peers");
    std::ranges::copy(open(comm).share(mine, bytes), peers);
  });
}

tutti_status tutti_comm_history(tutti_comm* comm, tutti_call_record* records, size_t* count,
                                uint64_t* total) {
  return guarded([&] {
    if (required(count, "count") != 0) required(records, "records");
    uint64_t calls = 0;
    const auto last = read_history(open(comm).recorder_state(), *count, calls);
    std::ranges::copy(last, records);
    *count = last.size();
    if (total != nullptr) *total = calls;
  });
}
