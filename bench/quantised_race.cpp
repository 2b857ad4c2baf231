// Times the quantised all-reduce beside the plain one on the same values, and checks both.
//
//   quantised_race BYTES...            microseconds a call; BYTES are those of the float32 values
//   quantised_race --sent FILE BYTES   how much each call adds to the counter in FILE, on rank 0
#include <fmt/format.h>
#include <tutti/quantised.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>

#include "bench/method.hpp"

namespace tutti::bench {
namespace {

struct Way {
  const char* name;
  tutti_dtype dtype;
  bool quantised;
  tutti_dtype format;
  double error;  ///< the most that one rank's values, of up to 1, may add
};

constexpr std::array<Way, 5> kWays = {{
    {"float32", TUTTI_FLOAT32, false, {}, 1e-6},
    {"float32_int8", TUTTI_FLOAT32, true, TUTTI_INT8, 2.01 / 254},
    {"float32_e4m3", TUTTI_FLOAT32, true, TUTTI_FLOAT8_E4M3, 2.13 / 16},
    {"bfloat16", TUTTI_BFLOAT16, false, {}, 2.0 / 256},
    {"bfloat16_int8", TUTTI_BFLOAT16, true, TUTTI_INT8, 2.01 / 254 + 1.0 / 256},
}};

void check(tutti_status status) {
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Buffers for every way. Round r sums the values from the r-th on, so no old result passes.
class Workload {
 public:
  Workload(tutti_comm* comm, size_t count)
      : comm_(comm), count_(count), sums_(count + kShifts), in_(count), out_(count) {
    for (int rank = 0; rank < tutti_comm_size(comm); ++rank) {
      std::mt19937 random(rank);
      std::uniform_real_distribution<float> uniform(-1, 1);
      for (float& sum : sums_) {
        const auto bits = static_cast<uint16_t>(std::bit_cast<uint32_t>(uniform(random)) >> 16);
        sum += from_bfloat16(bits);
        if (rank != tutti_comm_rank(comm)) continue;
        halves_.push_back(bits);
        floats_.push_back(from_bfloat16(bits));
      }
    }
  }

  Trial trial(const Way& way) {
    return {[this] { std::fill(out_.begin(), out_.end(), std::bit_cast<float>(~0U)); },
            [this, way](int round) { fill(way, round % kShifts); },
            [this] { check(tutti_barrier(comm_, nullptr)); }, [this, way](int) { call(way); },
            [this, way](int round, int) { verify(way, round % kShifts); }};
  }

 private:
  static constexpr size_t kShifts = 16;

  void fill(const Way& way, size_t shift) {
    const void* values = &floats_[shift];
    if (way.dtype == TUTTI_BFLOAT16) values = &halves_[shift];
    std::memcpy(in_.data(), values, count_ * tutti_dtype_size(way.dtype));
  }

  void call(const Way& way) {
    const tutti_quant_options options{.struct_size = sizeof options, .format = way.format};
    check(way.quantised ? tutti_quantised_all_reduce(comm_, in_.data(), out_.data(), count_,
                                                     way.dtype, TUTTI_SUM, &options, nullptr)
                        : tutti_all_reduce(comm_, in_.data(), out_.data(), count_, way.dtype,
                                           TUTTI_SUM, nullptr));
  }

  void verify(const Way& way, size_t shift) const {
    const double most = way.error * tutti_comm_size(comm_);
    for (size_t i = 0; i < count_; ++i) {
      const auto pair = std::bit_cast<std::array<uint16_t, 2>>(out_[i / 2]);
      const float result = way.dtype == TUTTI_FLOAT32 ? out_[i] : from_bfloat16(pair[i % 2]);
      if (std::abs(result - sums_[shift + i]) <= most) continue;
      throw std::runtime_error(
          fmt::format("{}: element {} is {}, not {}", way.name, i, result, sums_[shift + i]));
    }
  }

  tutti_comm* comm_;
  size_t count_;
  std::vector<uint16_t> halves_;
  std::vector<float> floats_, sums_, in_, out_;
};

double read_counter(const std::string& path) {
  double value = 0;
  if (!(std::ifstream(path) >> value)) throw std::runtime_error("cannot read a number in " + path);
  return value;
}

std::vector<double> bytes_sent(const std::vector<Trial>& trials, const std::string& counter) {
  std::vector<double> sent;
  for (const Trial& trial : trials) {
    trial.spoil();
    trial.fill(0);
    trial.line_up();
    const double before = read_counter(counter);
    trial.line_up();
    trial.call(0);
    trial.line_up();
    sent.push_back(read_counter(counter) - before);
    trial.verify(0, 0);
  }
  return sent;
}

void run(std::vector<std::string> arguments) {
  std::string counter;
  if (arguments.size() >= 2 && arguments[0] == "--sent") {
    counter = arguments[1];
    arguments.erase(arguments.begin(), arguments.begin() + 2);
  }
  tutti_comm* comm = nullptr;
  check(tutti_comm_init(&comm));
  const Field field{
      tutti_comm_size(comm), [&](double value) {
        check(tutti_all_reduce(comm, &value, &value, 1, TUTTI_FLOAT64, TUTTI_MAX, nullptr));
        return value;
      }};
  std::string text = fmt::format("{:>9}", "bytes");
  for (const Way& way : kWays) text += fmt::format("{:>15}", way.name);
  for (const std::string& argument : arguments) {
    const size_t bytes = std::stoull(argument);
    Workload workload(comm, std::max<size_t>(bytes / sizeof(float), 1));
    std::vector<Trial> trials;
    trials.reserve(kWays.size());
    for (const Way& way : kWays) trials.push_back(workload.trial(way));
    text += fmt::format("\n{:>9}", bytes);
    for (const double value :
         counter.empty() ? race(trials, bytes, field) : bytes_sent(trials, counter)) {
      text += fmt::format("{:>15.3f}", value);
    }
  }
  if (tutti_comm_rank(comm) == 0) fmt::print("{}\n", text);
  check(tutti_comm_destroy(comm));
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    tutti::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
