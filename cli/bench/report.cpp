#include "bench/report.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/settings.hpp"
#include "text/text.hpp"

namespace tutti::bench {
namespace {

constexpr const char* kCase = "{:>12} {:>11} {:>11} {:>10} {:>5}";
constexpr const char* kFigures = " {:>10} {:>7} {:>7} {:>6}";
constexpr const char* kEraseLine = "\r\033[K";

/// In GB/s.
double algorithm_bandwidth(size_t bytes, const Measurement& measurement) {
  return static_cast<double>(bytes) / measurement.microseconds / 1e3;
}

std::string algorithm_name(const SweepOptions& options) {
  return options.algorithm.empty() ? Settings::from_environment().algorithm : options.algorithm;
}

const char* op_name(const SweepOptions& options) {
  return reduces(options.kind) ? name_of(options.op) : "none";
}

std::string root_name(const SweepOptions& options) {
  if (!is_rooted(options.kind)) return "-1";
  return options.root == kRotatingRoot ? "all" : std::to_string(options.root);
}

}  // namespace

Report::Report(const SweepOptions& options, int ranks, size_t row_count, bool visible)
    : options_(options), ranks_(ranks), row_count_(row_count), visible_(visible) {
  if (!visible || options.json) return;
  cli::print_formatted("# Tutti {}: {}, {} rank{}, {} buffers, algorithm {}\n#\n", tutti_version(),
                       pattern_name(options.kind), ranks, ranks == 1 ? "" : "s",
                       options.shared ? "tutti_alloc" : "ordinary", algorithm_name(options));
  cli::print_formatted("#{:53}{:^34}{:>22}\n", "", "out-of-place", "in-place");
  const std::string names = fmt::format(kFigures, "time", "algbw", "busbw", "#wrong");
  const std::string units = fmt::format(kFigures, "(us)", "(GB/s)", "(GB/s)", "");
  cli::print_formatted("#{0}{1}{1}\n", fmt::format(kCase, "size", "count", "type", "redop", "root"),
                       names);
  cli::print_formatted("#{0}{1}{1}\n", fmt::format(kCase, "(B)", "(elements)", "", "", ""), units);
}

void Report::begin_row(size_t bytes) const {
  if (!visible_) return;
  const std::string progress =
      fmt::format("size {} of {}: {} bytes", rows_.size() + 1, row_count_, bytes);
  if (isatty(STDERR_FILENO))
    fmt::print(stderr, "{}", progress);
  else if (options_.json)
    fmt::print(stderr, "{}\n", progress);
}

void Report::add_row(const Row& row) {
  rows_.push_back(row);
  if (!visible_) return;
  if (isatty(STDERR_FILENO)) std::fputs(kEraseLine, stderr);
  if (options_.json) return;

  const auto figures = [&](const std::optional<Measurement>& measured) {
    if (!measured) return fmt::format(kFigures, "N/A", "N/A", "N/A", "N/A");
    return fmt::format(" {:10.2f} {:7.2f} {:7.2f} {:6}", measured->microseconds,
                       algorithm_bandwidth(row.bytes, *measured),
                       bus_bandwidth(row.bytes, *measured), measured->wrong);
  };
  cli::print_formatted(" {}{}{}\n",
                       fmt::format(kCase, row.bytes, row.count, name_of(options_.dtype),
                                   op_name(options_), root_name(options_)),
                       figures(row.out_of_place), figures(row.in_place));
}

bool Report::finish() const {
  size_t wrong = 0;
  double bandwidth = 0;
  int measurements = 0;
  for (const Row& row : rows_) {
    for (const auto& measured : {std::optional(row.out_of_place), row.in_place}) {
      if (!measured) continue;
      wrong += measured->wrong;
      bandwidth += bus_bandwidth(row.bytes, *measured);
      ++measurements;
    }
  }
  bandwidth /= measurements;
  if (visible_ && options_.json) print_json(wrong, bandwidth);
  if (visible_ && !options_.json)
    cli::print_formatted("# Wrong elements    : {} {}\n# Avg bus bandwidth : {:.2f} GB/s\n", wrong,
                         wrong == 0 ? "OK" : "FAILED", bandwidth);
  return wrong == 0;
}

/// What each rank must move at the least, over the time: comparable across rank counts.
double Report::bus_bandwidth(size_t bytes, const Measurement& measurement) const {
  const double foreign = (ranks_ - 1.0) / ranks_;
  double factor = has_blocks(options_.kind) ? foreign : 1;
  if (options_.kind == TUTTI_ALL_REDUCE) factor = 2 * foreign;
  return factor * algorithm_bandwidth(bytes, measurement);
}

void Report::print_json(size_t wrong, double mean_bus_bandwidth) const {
  using Json = nlohmann::ordered_json;
  Json results = Json::array();
  for (const Row& row : rows_) {
    const auto figures = [&](const Measurement& measured) -> Json {
      return {{"time_us", measured.microseconds},
              {"algbw_gb_s", algorithm_bandwidth(row.bytes, measured)},
              {"busbw_gb_s", bus_bandwidth(row.bytes, measured)},
              {"calls", measured.calls},
              {"wrong", measured.wrong}};
    };
    results.push_back({{"bytes", row.bytes},
                       {"count", row.count},
                       {"out_of_place", figures(row.out_of_place)},
                       {"in_place", row.in_place ? figures(*row.in_place) : Json()}});
  }
  const bool fixed_root = is_rooted(options_.kind) && options_.root != kRotatingRoot;
  const Json report = {{"version", tutti_version()},
                       {"collective", pattern_name(options_.kind)},
                       {"ranks", ranks_},
                       {"dtype", name_of(options_.dtype)},
                       {"op", op_name(options_)},
                       {"root", fixed_root ? Json(options_.root) : Json()},
                       {"algorithm", algorithm_name(options_)},
                       {"shared", options_.shared},
                       {"results", results},
                       {"wrong", wrong},
                       {"mean_busbw_gb_s", mean_bus_bandwidth}};
  cli::print_formatted("{}\n", report.dump(2));
}

}  // namespace tutti::bench
