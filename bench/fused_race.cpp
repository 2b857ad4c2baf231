// Races a fused product against the two separate calls. Run it on every rank:
//
//   fused_race KIND DTYPE SECONDS M,K,N[,TILES]...
//
// M is the rows of the whole product. For each shape, rank 0 prints a line of medians.

#include <fmt/format.h>
#include <tutti/fused.h>

#include <cstdio>
#include <cstring>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>

#include "base/types.hpp"
#include "bench/method.hpp"

namespace tutti::bench {
namespace {

using Bytes = std::vector<std::byte>;

void check(tutti_status status) {
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// -1, 0 and 1, whose sums are exact in any order. So both ways must give the same bits.
Bytes random_matrix(size_t count, tutti_dtype dtype, unsigned seed) {
  const size_t width = kDtypes[dtype].size;
  const uint32_t one = dtype == TUTTI_FLOAT32    ? 0x3f800000
                       : dtype == TUTTI_BFLOAT16 ? 0x3f80
                                                 : 0x3c00;
  const uint32_t values[] = {0, one, one | 1U << (8 * width - 1)};
  std::minstd_rand random(seed);
  Bytes matrix(count * width);
  for (size_t i = 0; i < count; ++i) std::memcpy(&matrix[i * width], &values[random() % 3], width);
  return matrix;
}

class Race {
 public:
  Race(tutti_comm* comm, tutti_call_kind kind, tutti_dtype dtype, size_t m, size_t k, size_t n,
       size_t tiles)
      : comm_(comm),
        kind_(kind),
        share_(m / tutti_comm_size(comm)),
        a_(random_matrix(m * k, dtype, 2 * tutti_comm_rank(comm) + 1)),
        weight_(random_matrix(k * n, dtype, 2 * tutti_comm_rank(comm) + 2)),
        own_rows_(a_.begin(), a_.begin() + share_ * k * kDtypes[dtype].size),
        whole_(m * n * kDtypes[dtype].size),
        scattered_(share_ * n * kDtypes[dtype].size),
        fused_out_(kind == TUTTI_REDUCE_SCATTER ? scattered_.size() : whole_.size()),
        plain_{.struct_size = sizeof plain_,
               .dtype = dtype,
               .transposed = 1,
               .m = m,
               .k = k,
               .n = n,
               .a = a_.data(),
               .weight = weight_.data(),
               .out = whole_.data()},
        fused_(plain_) {
    fused_.out = fused_out_.data();
    fused_.tiles = tiles;
    if (kind == TUTTI_ALL_GATHER) fused_.m = share_, fused_.a = own_rows_.data();
  }

  // The cores' speed drifts, so each ratio is taken within a round, and the order alternates.
  void run(double seconds) {
    time(&Race::fused);
    const uint64_t before = calls();
    const double once = time(&Race::fused);
    const uint64_t collectives = calls() - before - 2;
    const int rounds = std::clamp(static_cast<int>(seconds * 1e6 / (3 * once)), kRounds, 2000);
    std::vector<double> products, transfers, separates, fuseds, ratios, savings;
    for (int round = 0; round < rounds; ++round) {
      std::ranges::fill(fused_out_, std::byte{0xff});
      std::ranges::fill(whole_, std::byte{0xff});
      if (round % 2 == 0) fuseds.push_back(time(&Race::fused));
      separates.push_back(time(&Race::separate));
      if (round % 2 != 0) fuseds.push_back(time(&Race::fused));
      if (fused_out_ != (kind_ == TUTTI_REDUCE_SCATTER ? scattered_ : whole_)) {
        throw std::runtime_error("the fused result is wrong");
      }
      ratios.push_back(fuseds.back() / separates.back());
      savings.push_back(separates.back() - fuseds.back());
      if (round >= 3) continue;
      products.push_back(time(&Race::multiply));
      transfers.push_back(time(&Race::transfer));
    }
    if (tutti_comm_rank(comm_) != 0) return;
    fmt::print(
        "{:>6} {:>6} {:>6} {:>11} {:>10.1f} {:>10.1f} {:>10.1f} {:>10.1f} {:>6.3f} {:>6.3f}\n",
        plain_.m, plain_.k, plain_.n, collectives, median(products), median(transfers),
        median(separates), median(fuseds), median(ratios), median(savings) / median(transfers));
    std::fflush(stdout);
  }

 private:
  void multiply() { check(tutti_matmul(&plain_, nullptr)); }

  void transfer() {
    const tutti_product& p = plain_;
    if (kind_ == TUTTI_ALL_REDUCE) {
      check(tutti_all_reduce(comm_, p.out, p.out, p.m * p.n, p.dtype, TUTTI_SUM, nullptr));
    } else if (kind_ == TUTTI_REDUCE_SCATTER) {
      check(tutti_reduce_scatter(comm_, p.out, scattered_.data(), share_ * p.n, p.dtype, TUTTI_SUM,
                                 nullptr));
    } else {
      check(tutti_all_gather(comm_, own_rows_.data(), a_.data(), share_ * p.k, p.dtype, nullptr));
    }
  }

  void separate() {
    if (kind_ == TUTTI_ALL_GATHER) transfer();
    multiply();
    if (kind_ != TUTTI_ALL_GATHER) transfer();
  }

  void fused() {
    check((kind_ == TUTTI_ALL_REDUCE       ? tutti_matmul_all_reduce
           : kind_ == TUTTI_REDUCE_SCATTER ? tutti_matmul_reduce_scatter
                                           : tutti_all_gather_matmul)(comm_, &fused_, nullptr));
  }

  /// Microseconds on the slowest rank. It makes two collectives of its own.
  double time(void (Race::*call)()) {
    check(tutti_barrier(comm_, nullptr));
    const double start = now_us();
    (this->*call)();
    double spent = now_us() - start;
    check(tutti_all_reduce(comm_, &spent, &spent, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
    return spent;
  }

  uint64_t calls() const {
    size_t none = 0;
    uint64_t total = 0;
    check(tutti_comm_history(comm_, nullptr, &none, &total));
    return total;
  }

  tutti_comm* comm_;
  tutti_call_kind kind_;
  size_t share_;
  Bytes a_, weight_, own_rows_, whole_, scattered_, fused_out_;
  tutti_product plain_, fused_;
};

template <class Enum>
Enum named(std::string_view name, std::initializer_list<Enum> choices) {
  for (const Enum choice : choices) {
    if (name == name_of(choice)) return choice;
  }
  throw std::runtime_error(fmt::format("\"{}\" is not known here", name));
}

void race_all(int argc, char** argv) {
  if (argc < 5) throw std::runtime_error("usage: fused_race KIND DTYPE SECONDS M,K,N[,TILES]...");
  const auto kind = named(argv[1], {TUTTI_ALL_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_ALL_GATHER});
  const auto dtype = named(argv[2], {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT16});
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  if (tutti_comm_rank(comm) == 0) {
    fmt::print(
        "     m      k      n collectives    product   transfer   separate      fused  ratio "
        "hidden\n");
  }
  for (int i = 4; i < argc; ++i) {
    size_t m = 0, k = 0, n = 0, tiles = 0;
    char comma = 0;
    std::istringstream shape(argv[i]);
    if (!(shape >> m >> comma >> k >> comma >> n)) {
      throw std::runtime_error(fmt::format("\"{}\" is not M,K,N", argv[i]));
    }
    shape >> comma >> tiles;
    if (kind != TUTTI_ALL_REDUCE) m = round_up(m, tutti_comm_size(comm));
    Race(comm, kind, dtype, m, k, n, tiles).run(std::stod(argv[3]));
  }
  check(tutti_comm_destroy(comm));
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    tutti::bench::race_all(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fused_race: %s\n", error.what());
    return 1;
  }
}
