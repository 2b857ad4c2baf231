#include "atb/membership.hpp"

#include <algorithm>
#include <charconv>

#include "hccl/table.hpp"

using namespace atb::infer;

namespace tutti::cann {

Membership Membership::checked() {
  if (backend != "hccl" && backend != "lccl") {
    fail_argument("the backend is \"{}\", but must be hccl or lccl.", backend);
  }
  if (mode < COMM_UNDEFINED || mode > COMM_MULTI_THREAD) {
    fail_argument("{} is not a CommMode.", static_cast<int>(mode));
  }
  if (backend == "lccl") {
    uint16_t number = 0;
    const char* end = domain.data() + domain.size();
    const auto [stop, error] = std::from_chars(domain.data(), end, number);
    if (!domain.empty() && (error != std::errc() || stop != end)) {
      fail_argument("commDomain is \"{}\", but lccl takes a number from 0 to 65535.", domain);
    }
    domain = std::to_string(number);
  }
  if (given != nullptr) {
    const int actual = Communicator::of(given)->size();
    if (size != 0 && size != actual) {
      fail_argument("rankSize is {}, but hcclComm has {} ranks.", size, actual);
    }
    size = actual;
  } else if (!table.empty()) {
    Table(table.c_str()).check_size(size);
  }
  if (size > TUTTI_MAX_RANKS || std::min(rank, root) < 0 || std::max(rank, root) >= size) {
    fail_argument(
        "rank is {} and rankRoot is {}, but both must lie in [0, rankSize), and rankSize is {} of "
        "at most {}.",
        rank, root, size, TUTTI_MAX_RANKS);
  }
  return *this;
}

std::shared_ptr<Communicator> Membership::communicator() {
  // The caller's is looked up each time, so that destroying it takes effect.
  if (given != nullptr) return Communicator::of(given);
  if (!joined) joined = from_pool();
  return joined;
}

// The library's communicators outlive their operations: were each to end with its last user, one
// rank could be meeting anew while its peer still had the old one.
std::shared_ptr<Communicator> Membership::from_pool() const {
  struct Seat {
    std::mutex mutex;
    std::shared_ptr<Communicator> comm;
  };
  struct Pool {
    std::mutex mutex;
    std::map<std::tuple<std::string, std::string, bool, int>, Seat> seats;
  };
  const bool threads = mode == COMM_MULTI_THREAD;
  const std::string name = fmt::format("atb_{}_{}_of_{}", backend, domain, size);
  Pool& pool = per_process<Pool>();
  std::unique_lock pool_lock(pool.mutex);
  Seat& seat = pool.seats[{name, table, threads, rank}];
  pool_lock.unlock();

  const std::lock_guard lock(seat.mutex);
  if (!seat.comm || tutti_comm_status(seat.comm->native()) != TUTTI_OK) {
    CommOptions options = backend == "hccl" ? CommOptions::from_hccl_environment() : CommOptions();
    options.name = name;
    if (!table.empty()) return seat.comm = Table(table.c_str()).join({}, rank, name, options);
    if (threads) options.local_size = size;
    seat.comm = std::make_shared<Communicator>(threads ? id_in_process(name) : id_in_job(name),
                                               rank, size, options);
  }
  return seat.comm;
}

}  // namespace tutti::cann
