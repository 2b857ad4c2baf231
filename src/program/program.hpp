#pragma once

#include <memory>
#include <string>
#include <vector>

#include "program/collective.hpp"
#include "program/instruction.hpp"

namespace tutti::program {

// Limits, of one rank's part.
inline constexpr size_t kMostInstructions = size_t{1} << 20;
inline constexpr size_t kMostRegisters = size_t{1} << 20;
inline constexpr size_t kMostScratchBytes = 64 * kMiB;
inline constexpr size_t kMostFlagWords = size_t{1} << 16;
inline constexpr size_t kMostNames = size_t{1} << 16;
inline constexpr size_t kMostTextBytes = 1024;  ///< of a name or a message
/// More than a host can run, so that larger jobs can be drawn and modelled.
inline constexpr int kMostRanks = 1024;

struct Source {
  uint32_t file;  ///< among the part's texts
  uint32_t line;
};

/// One rank's instructions. They are recorded once, and launched with any size and root.
struct Part {
  std::vector<Instruction> code;  ///< ends with `halt`; empty if this rank was not recorded
  std::vector<Source> sources;    ///< by instruction
  std::vector<Operand> operands;
  /// The arguments come first. Those that are neither arguments nor constants start undefined.
  uint32_t register_count = 0;
  std::vector<std::pair<Register, uint64_t>> constants;
  std::vector<std::string> texts;  ///< file names and messages
  std::vector<Name> names;
  uint64_t scratch_bytes = 0;
  uint64_t flag_words = 0;
  /// The rank compares headers only with those that it waits for, and learns of the rest through
  /// them. Comparing with all is as right, and only slower, so files and GPUs leave this out.
  bool relays_agreement = false;

  /// A register file with the constants in place.
  std::vector<uint64_t> fresh_registers() const;
  /// "ring.cpp:42".
  std::string source_of(size_t instruction) const;
};

/// A user's program, which has been validated and never changes.
class Program {
 public:
  /// Throws unless the engine can run every part without leaving its bounds.
  Program(Spec spec, std::vector<Part> parts);

  const Spec& spec() const { return spec_; }
  const std::vector<Part>& parts() const { return parts_; }  ///< by rank
  /// Of what it does, not of where it was written. Ranks compare it.
  uint64_t digest() const { return digest_; }

 private:
  Spec spec_;
  std::vector<Part> parts_;
  uint64_t digest_;
};

void validate(const Spec& spec);
void validate(const Spec& spec, const Part& part);

/// Records one rank's part, without validating it.
Part record_part(const Spec& spec, int rank, const std::function<void(Builder&)>& write);
std::shared_ptr<const Program> record_program(const Spec& spec,
                                              const std::function<void(Builder&)>& write);

}  // namespace tutti::program

struct tutti_program {
  std::shared_ptr<const tutti::program::Program> program;
};
