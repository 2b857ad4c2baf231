#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace tutti::check {

/// Why a call does not pass.
struct Finding {
  enum Kind : uint8_t {
    deadlock,
    lost_signal,
    left_over_signal,
    ambiguous_wait,
    unmatched_transfer,
    no_agreement,
    race,
    out_of_bounds,
    uninitialised,
    misuse,
    wrong_result,
    undecided,  ///< the one that is not a fault
  };

  Kind kind;
  std::string text;
};

constexpr const char* heading(Finding::Kind kind) {
  constexpr std::array kNames = {"deadlock",       "lost signal",        "left-over signal",
                                 "ambiguous wait", "unmatched transfer", "no agreement",
                                 "race",           "out of bounds",      "uninitialised read",
                                 "misuse",         "wrong result",       "undecided"};
  return kNames[kind];
}

/// Each on an indented line of its own. The middle of a long list is left out.
std::string as_lines(std::vector<std::string> lines);

/// How the values of a reduction are combined.
struct Order {
  /// From the strongest promise to the weakest. As built in: a host's ranks in rank order, rounded
  /// once, and then the hosts' results by their tree.
  enum Kind : uint8_t { nothing_reduced, as_built_in, fixed, depends_on_timing };

  Kind kind = nothing_reduced;
  bool ranks_differ = false;  ///< an all-reduce combines one element differently on two ranks
  std::string example;        ///< of a fixed order: "((1 2) 0)"

  void merge(const Order& other) {
    ranks_differ |= other.ranks_differ;
    if (other.kind <= kind) return;
    kind = other.kind;
    example = other.example;
  }
};

}  // namespace tutti::check
