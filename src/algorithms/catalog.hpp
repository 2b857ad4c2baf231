// The built-in algorithms.
#pragma once

#include <string_view>

#include "program/program.hpp"

namespace tutti {

enum class Algorithm : uint8_t { automatic, packets, one_shot, two_shot, zero_copy };

inline constexpr std::array kAlgorithmNames = {"auto", "packets", "one_shot", "two_shot",
                                               "zero_copy"};

constexpr const char* name_of(Algorithm algorithm) {
  return kAlgorithmNames[static_cast<size_t>(algorithm)];
}
/// An unknown name is an error that lists the known ones.
Algorithm parse_algorithm(std::string_view name);

bool has_algorithm(tutti_call_kind kind, Algorithm algorithm);
/// How many slots of staging memory it cycles through.
size_t staging_slots(Algorithm algorithm);
program::Spec builtin_spec(tutti_call_kind kind, Algorithm algorithm, int ranks);
void write_builtin(program::Builder& p, tutti_call_kind kind, Algorithm algorithm);
/// Every rank's part, as a user's program would be.
std::shared_ptr<const program::Program> builtin_program(tutti_call_kind kind, Algorithm algorithm,
                                                        int ranks);

// One file each.
void record_one_shot(program::Builder& p, const Collective& collective, program::Space staging);
void record_two_shot(program::Builder& p, const Collective& collective);
void record_zero_copy(program::Builder& p, const Collective& collective);

}  // namespace tutti
