#include "check/stall.hpp"

#include <algorithm>
#include <cmath>

#include "base/digest.hpp"

namespace tutti::check {
namespace {

// A rescue takes a free stream, and a kernel that sets the bit. Even if the thread that has made
// the others is stuck, another may be about to make them.
constexpr double kSecondsToMakeOne = 3;
constexpr double kSecondsToMakeBoth = 0.5;

class Judge {
 public:
  Judge(const Fabric& fabric, Journals& journals, const Excerpt& excerpt, const Outcome& outcome)
      : fabric_(fabric),
        journals_(journals),
        excerpt_(excerpt),
        launches_(excerpt.launches()),
        outcome_(outcome),
        liveness_(fabric.check_liveness()) {}

  Stall run() {
    Stall stall;
    Digest signature("stall");
    std::vector<std::string> lines;
    std::vector<size_t> stuck = {excerpt_.own()};
    for (size_t next = 0; next < stuck.size(); ++next) {
      for (const Outcome::Wait& wait : outcome_.waits) {
        if (wait.launch != stuck[next]) continue;
        signature.add(launches_[wait.launch].began, wait.offset, wait.mask);
        lines.push_back(wait.text);
        if (!wait.sender) continue;
        if (*wait.sender == kAnyRank) return {0, INFINITY};
        const std::vector<size_t> blocked = blocked_on(*wait.sender);
        if (blocked.empty())
          lines.back() += fmt::format(", but rank {} runs no kernel", *wait.sender);
        stall.patience = std::max(stall.patience, patience_for(wait, *wait.sender, blocked));
        for (const size_t launch : blocked) {
          if (std::ranges::count(stuck, launch) == 0) stuck.push_back(launch);
        }
      }
    }
    if (lines.empty()) return {0, INFINITY};
    stall.is_certain = is_certain_;
    stall.signature = signature.add(is_certain_ ? 1 : 0).value();
    stall.text = "no kernel that can still run sets these bits." + as_lines(lines);
    const auto orphan = std::ranges::find_if(
        outcome_.untaken, [&](const Outcome::Untaken& bit) { return is_orphan(bit); });
    if (orphan != outcome_.untaken.end()) stall.text += "\nMeanwhile " + orphan->text;
    return stall;
  }

 private:
  std::vector<size_t> blocked_on(int rank) const {
    std::vector<size_t> blocked;
    for (size_t launch = 0; launch < launches_.size(); ++launch) {
      if (launches_[launch].rank != rank) continue;
      if (outcome_.progress[launch] != Outcome::Progress::finished) blocked.push_back(launch);
    }
    return blocked;
  }

  bool has_kernel(int rank, const auto& suits) {
    for (size_t kernel = journals_.count_kernels(fabric_, rank); kernel-- > 0;) {
      if (suits(kernel)) return true;
    }
    return false;
  }

  bool is_orphan(const Outcome::Untaken& bit) {
    return !has_kernel(bit.rank, [&](size_t kernel) {
      return journals_.has_signal(bit.rank, kernel, true, bit.rank, bit.offset, bit.mask);
    });
  }

  double patience_for(const Outcome::Wait& wait, int sender, const std::vector<size_t>& blocked) {
    if (liveness_[sender] == Liveness::left) return 0;
    const std::optional<JournalPages> pages = journals_.pages(fabric_, sender);
    if (!pages) return INFINITY;
    const int waiter = launches_[wait.launch].rank;
    const bool has_stream = blocked.empty() || (*pages)[JournalPages::streams] > blocked.size();
    const bool has_setter = has_kernel(sender, [&](size_t kernel) {
      const auto runs_it = [&](size_t launch) { return excerpt_.kernel_of(launch) == kernel; };
      return journals_.has_signal(sender, kernel, false, waiter, wait.offset, wait.mask) &&
             (has_stream || std::ranges::none_of(blocked, runs_it));
    });
    if (has_stream && has_setter) return INFINITY;
    if (!blocked.empty()) {
      is_certain_ &= (*pages)[JournalPages::is_stuck] != 0;
      return has_stream || has_setter ? kSecondsToMakeOne : kSecondsToMakeBoth;
    }
    is_certain_ &= std::ranges::any_of(launches_, [&](const Launch& other) {
      return other.rank == sender &&
             other.program->spec().name == launches_[wait.launch].program->spec().name;
    });
    // An idle rank may only be late, unless it has sent some other signal in this one's place.
    const auto is_astray = [&](const Outcome::Untaken& bit) {
      return bit.sender == sender && is_orphan(bit);
    };
    return std::ranges::any_of(outcome_.untaken, is_astray) ? kSecondsToMakeOne : INFINITY;
  }

  const Fabric& fabric_;
  Journals& journals_;
  const Excerpt& excerpt_;
  const std::vector<Launch>& launches_;
  const Outcome& outcome_;
  std::vector<Liveness> liveness_;
  bool is_certain_ = true;
};

}  // namespace

Stall judge_stall(const Fabric& fabric, Journals& journals, const Excerpt& excerpt,
                  const Outcome& outcome) {
  return Judge(fabric, journals, excerpt, outcome).run();
}

}  // namespace tutti::check
