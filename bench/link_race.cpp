// A 16 MiB all-reduce between two hosts, beside a bare TCP exchange of the bytes that must cross:
// 16 MiB each way. Start it on both hosts, with rank 0's IPv4 address. It prints the two times in
// microseconds: the link alone, then Tutti.
#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstdio>
#include <system_error>

#include "cli/bench/check.hpp"
#include "contestant.hpp"

namespace tutti::bench {
namespace {

constexpr size_t kBytes = 16 << 20;

template <class Result>
Result require(Result result, const char* call) {
  if (result < 0 && errno != EAGAIN) throw std::system_error(errno, std::generic_category(), call);
  return std::max<Result>(result, 0);
}

// Between the first rank and the last. -1 for the others.
int connect_hosts(tutti_comm* comm, const char* first_host) {
  const int rank = tutti_comm_rank(comm);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr(first_host)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int fd = require(socket(AF_INET, SOCK_STREAM, 0), "socket");
  if (rank == 0) {
    require(bind(fd, generic, length), "bind");
    require(listen(fd, 1), "listen");
    require(getsockname(fd, generic, &length), "getsockname");
  }
  check(tutti_broadcast(comm, &address, sizeof address, TUTTI_UINT8, 0, nullptr));
  if (rank == 0) return require(accept(fd, nullptr, nullptr), "accept");
  if (rank != tutti_comm_size(comm) - 1) return -1;
  require(connect(fd, generic, length), "connect");
  return fd;
}

void exchange(int fd, const std::vector<char>& from, std::vector<char>& to) {
  for (size_t sent = 0, received = 0; sent < kBytes || received < kBytes;) {
    pollfd line{
        fd, static_cast<short>((sent < kBytes ? POLLOUT : 0) | (received < kBytes ? POLLIN : 0))};
    if (poll(&line, 1, 10'000) != 1) throw std::runtime_error("the link is silent");
    if ((line.revents & POLLOUT) != 0)
      sent += require(send(fd, &from[sent], kBytes - sent, MSG_DONTWAIT), "send");
    if ((line.revents & POLLIN) == 0) continue;
    const ssize_t bytes = recv(fd, &to[received], kBytes - received, MSG_DONTWAIT);
    if (bytes == 0) throw std::runtime_error("the other host hung up");
    received += require(bytes, "recv");
  }
}

void run(const char* first_host) {
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  const int rank = tutti_comm_rank(comm);
  const int ranks = tutti_comm_size(comm);
  if (tutti_comm_host(comm, ranks - 1) != 1) throw std::runtime_error("start it on two hosts");

  const Contestant tutti = tutti_contestant("tutti", comm);
  const int fd = connect_hosts(comm, first_host);
  std::vector<char> from(kBytes);
  std::vector<char> to(kBytes);
  const Trial bare{
      .spoil = [&] { std::ranges::fill(to, 0); },
      .fill = [&](int round) { std::ranges::fill(from, static_cast<char>(round + 1)); },
      .line_up = tutti.line_up,
      .call =
          [&](int) {
            if (fd >= 0) exchange(fd, from, to);
          },
      .verify =
          [&](int, int) {
            if (fd >= 0 && to != from) throw std::runtime_error("the bytes differ");
          }};
  const Field field{
      ranks, [&](double time) {
        check(tutti_all_reduce(comm, &time, &time, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
        return time;
      }};
  const Workload sum(TUTTI_ALL_REDUCE, kBytes / sizeof(float), rank, ranks);
  const std::vector<double> times = race({bare, make_trial(tutti, sum)}, kBytes, field);
  if (rank == 0) std::printf("%.0f %.0f\n", times[0], times[1]);
  check(tutti_comm_destroy(comm));
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("give rank 0's IPv4 address");
    tutti::bench::run(argv[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "link_race: %s\n", error.what());
    return 1;
  }
}
