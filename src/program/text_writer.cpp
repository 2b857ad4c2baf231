#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "program/syntax.hpp"
#include "program/text.hpp"

namespace tutti::program {
namespace {

using namespace syntax;

constexpr size_t kLabelWidth = 6;
constexpr size_t kMnemonicWidth = 13;
constexpr size_t kInstructionWidth = 70;

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const auto byte = static_cast<unsigned char>(c);
    quoted += byte < ' ' || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return quoted + '"';
}

// Registers and labels are numbered afresh, in the order in which they appear. So the text does not
// depend on how they were numbered when recorded, or named in a file.
class PartWriter {
 public:
  PartWriter(const Part& part, const Spec& spec, int rank)
      : part_(part),
        rank_(rank),
        constants_(part.constants.begin(), part.constants.end()),
        first_variable_(kFirstKernelArgument + spec.arguments) {
    for (const Instruction& i : part.code) {
      if (i.opcode >= Opcode::branch_equal && i.opcode <= Opcode::fork) labels_.try_emplace(i.a);
    }
    size_t count = 0;
    for (auto& [target, name] : labels_) name = fmt::format("L{}", ++count);
  }

  void write(std::string& text) {
    text += fmt::format("\nrank {}\n", rank_);
    if (part_.scratch_bytes != 0) text += fmt::format("scratch_bytes {}\n", part_.scratch_bytes);
    if (part_.flag_words != 0) text += fmt::format("flag_words {}\n", part_.flag_words);
    for (const Name& name : part_.names) {
      text += fmt::format("name {}[{}]+{} length {} {}as {}\n",
                          kSpaceNames[static_cast<size_t>(name.space)], name.rank, name.offset,
                          name.bytes, name.count != 0 ? fmt::format("count {} ", name.count) : "",
                          quote(name.text));
    }
    for (uint32_t pc = 0; pc < part_.code.size(); ++pc) {
      const auto label = labels_.find(pc);
      const Source& source = part_.sources[pc];
      const std::string& file = part_.texts[source.file];
      const bool plain = !file.empty() && std::all_of(file.begin(), file.end(), is_word_character);
      text +=
          fmt::format("{:<{}}{:<{}} @ {}:{}\n", label != labels_.end() ? label->second + ": " : "",
                      kLabelWidth, spell(part_.code[pc], kMnemonicWidth), kInstructionWidth,
                      plain ? file : quote(file), source.line);
      if (text.size() + kKiB > kMostFileBytes) {
        fail_argument("the program's text is over the limit of {} MiB. Use loops, or fewer ranks.",
                      kMostFileBytes / kMiB);
      }
    }
  }

  std::string spell(const Instruction& i, size_t mnemonic_width) {
    const Form& form = form_of(i);
    std::string text = fmt::format("{:<{}}", form.mnemonic, mnemonic_width);
    next_operand_ = i.a;
    for (const Item& item : form.items) {
      const std::string piece = spell(item, i);
      if (!piece.empty() && piece != ",") text += ' ';
      text += piece;
    }
    return text;
  }

 private:
  bool holds(Register index, uint64_t constant) const {
    const auto known = constants_.find(index);
    return known != constants_.end() && known->second == constant;
  }

  const Form& form_of(const Instruction& i) const {
    const auto unfit = [&](const Item& item) {
      return item.field == Field::zero_c && !holds(i.c, 0);
    };
    for (const Form& form : kForms) {
      if (form.opcode == i.opcode && (i.selector & form.selector) == form.selector &&
          std::none_of(form.items.begin(), form.items.end(), unfit)) {
        return form;
      }
    }
    fail(TUTTI_ERROR_INTERNAL, "opcode {} has no mnemonic.", static_cast<int>(i.opcode));
  }

  std::string value(Register index) {
    if (index < kFirstKernelArgument) return std::string(kArgumentNames[index]);
    if (index < first_variable_) return fmt::format("arg{}", index - kFirstKernelArgument);
    if (const auto known = constants_.find(index); known != constants_.end()) {
      // The large ones are masks and addresses.
      const uint64_t number = known->second;
      return number > UINT32_MAX ? fmt::format("{:#x}", number) : std::to_string(number);
    }
    return fmt::format("r{}", variables_.try_emplace(index, variables_.size() + 1).first->second);
  }

  static std::string spell(Precision precision) {
    return std::string(kPrecisionNames[static_cast<size_t>(precision)]);
  }

  std::string places(size_t count) {
    std::string text;
    for (size_t n = 0; n < count; ++n) {
      const Operand& operand = part_.operands[next_operand_++];
      if (n > 0) text += ", ";
      text += kSpaceNames[static_cast<size_t>(operand.space)];
      if (!holds(operand.rank, rank_)) text += "[" + value(operand.rank) + "]";
      if (!holds(operand.offset, 0)) text += "+" + value(operand.offset);
      if (operand.precision != Precision::element) text += " as " + spell(operand.precision);
    }
    return text;
  }

  std::string spell(const Item& item, const Instruction& i) {
    switch (item.field) {
      case Field::none:
      case Field::zero_c:
      case Field::literal:
        break;
      case Field::set_a:
        return value(i.a);
      case Field::b:
        return value(i.b);
      case Field::set_c:
      case Field::c:
        return value(i.c);
      case Field::label:
        return labels_.at(i.a);
      case Field::message:
        return quote(part_.texts[i.a]);
      case Field::table:
        return std::string(kTableNames[i.selector]);
      case Field::counter:
        return std::to_string(i.selector);
      case Field::precision:
        return spell(static_cast<Precision>(i.selector & ~kGrowth));
      case Field::place:
      case Field::partial:
        return places(1);
      case Field::outputs:
        return places(i.outputs);
      case Field::inputs:
      case Field::partials:
        return places(i.b);
      case Field::arithmetic:
        if (i.selector != kTyped) break;
        return fmt::format("as {} {}", name_of(i.dtype()), name_of(i.op()));
      case Field::wide_type:
        return name_of(i.dtype());
      case Field::narrow_type:
        return name_of(i.narrow_dtype());
      case Field::sender:
        return holds(i.b, kNoRank) ? "" : "from " + value(i.b);
      case Field::external:
        return (i.selector & kExternal) != 0 ? "external" : "";
    }
    return std::string(item.literal);
  }

  const Part& part_;
  int rank_;
  std::unordered_map<Register, uint64_t> constants_;
  Register first_variable_;
  std::unordered_map<Register, size_t> variables_;
  std::map<uint32_t, std::string> labels_;
  size_t next_operand_ = 0;
};

}  // namespace

std::string to_text(const Program& program) {
  const Spec& spec = program.spec();
  uint64_t version = version_for(spec);
  for (const Part& part : program.parts()) version = std::max(version, version_for(part));
  std::string text = fmt::format("{} {}\nname {}\nkind {}\nranks {}\n", kMagic, version,
                                 quote(spec.name), name_of(spec.kind), spec.ranks);
  if (!spec.hosts.empty()) text += fmt::format("hosts {}\n", fmt::join(spec.hosts, ", "));
  if (spec.maps_buffers) text += "maps_buffers\n";
  if (spec.own_result) text += "own_result\n";
  if (spec.least_bytes != 0) text += fmt::format("least_bytes {}\n", spec.least_bytes);
  if (spec.most_bytes != SIZE_MAX) text += fmt::format("most_bytes {}\n", spec.most_bytes);
  if (spec.arguments != 0) text += fmt::format("arguments {}\n", spec.arguments);
  if (spec.only_rank) text += fmt::format("only_rank {}\n", *spec.only_rank);
  for (int rank = 0; rank < spec.ranks; ++rank) {
    const Part& part = program.parts()[rank];
    if (!part.code.empty()) PartWriter(part, spec, rank).write(text);
  }
  text += "\nend\n";
  return text;
}

std::vector<std::string> spell_instructions(const Part& part, const Spec& spec, int rank) {
  PartWriter writer(part, spec, rank);
  std::vector<std::string> lines;
  lines.reserve(part.code.size());
  for (const Instruction& i : part.code) lines.push_back(writer.spell(i, 1));
  return lines;
}

void save_file(const Program& program, const std::string& path) {
  replace_file(path, to_text(program));
}

}  // namespace tutti::program
