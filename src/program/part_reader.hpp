#pragma once

#include <map>

#include "program/scanner.hpp"
#include "program/syntax.hpp"

namespace tutti::program {

/// Assembles one rank's section of a file.
class PartReader {
 public:
  /// `in` stands on the section's first line.
  PartReader(Scanner& in, const Spec& spec, int rank);

  /// Reads the rest of a line that began with `first`.
  void read_line(std::string_view first);
  /// The part is valid.
  Part finish();

 private:
  struct Name {
    Register index;
    uint32_t first_line;
    bool is_set;
  };
  struct Reference {
    uint32_t instruction;
    std::string_view label;
  };

  void read_name();
  void read_instruction(std::string_view mnemonic);
  void read(const syntax::Item& item, Instruction& i);
  Register new_register();
  Register constant(uint64_t number);
  Name& named(std::string_view name);
  Register value();
  Register destination();
  void place();
  void partial();
  uint32_t places();
  uint32_t text_index(const std::string& text);
  void validate_by_line();

  Scanner& in_;
  const Spec& spec_;
  int rank_;
  uint32_t first_line_;
  Part part_;
  std::vector<uint32_t> lines_;  // by instruction
  std::map<uint64_t, Register> constants_;
  std::map<std::string, Name, std::less<>> names_;
  std::map<std::string, uint32_t> texts_;
  std::map<std::string_view, uint32_t> labels_;
  std::vector<Reference> references_;
};

/// The names of an enumeration that base/types.hpp spells, for Scanner::choice.
template <class Enum>
std::vector<std::string_view> names_of() {
  std::vector<std::string_view> names;
  while (is_known(static_cast<Enum>(names.size()))) {
    names.emplace_back(name_of(static_cast<Enum>(names.size())));
  }
  return names;
}

}  // namespace tutti::program
