#include "program/part_reader.hpp"

#include <algorithm>

namespace tutti::program {
namespace {

using namespace syntax;

// A recorded program may read a variable that it never sets, and is saved so for the checker to
// report. Any other name that is never set is a typing mistake.
bool is_numbered(std::string_view name) {
  return name.size() > 1 && name.front() == 'r' &&
         name.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

}  // namespace

PartReader::PartReader(Scanner& in, const Spec& spec, int rank)
    : in_(in), spec_(spec), rank_(rank), first_line_(in.line()) {
  for (const std::string_view name : kArgumentNames) named(name).is_set = true;
  for (unsigned n = 0; n < spec.arguments; ++n) named(fmt::format("arg{}", n)).is_set = true;
}

void PartReader::read_line(std::string_view first) {
  if (in_.accept(":")) {
    if (labels_.size() == kMostInstructions) in_.fail("there are over {} labels.", labels_.size());
    if (!labels_.try_emplace(first, part_.code.size()).second) {
      in_.fail("rank {} has the label {} twice.", rank_, excerpt(first));
    }
    if (!in_.peek().empty()) read_instruction(in_.word("an instruction"));
  } else if (first == "scratch_bytes") {
    part_.scratch_bytes = in_.number("scratch_bytes", kMostScratchBytes);
  } else if (first == "flag_words") {
    part_.flag_words = in_.number("flag_words", kMostFlagWords);
  } else if (first == "name") {
    read_name();
  } else {
    read_instruction(first);
  }
}

void PartReader::read_name() {
  if (part_.names.size() == kMostNames) in_.fail("there are over {} names.", kMostNames);
  program::Name name{static_cast<Space>(in_.choice("a space", kSpaceNames)), rank_};
  if (in_.accept("[")) {
    name.rank = static_cast<int>(in_.number("the rank", spec_.ranks - 1));
    in_.expect("]");
  }
  if (in_.accept("+")) name.offset = in_.number("the offset");
  in_.expect("length");
  name.bytes = in_.number("the length");
  if (in_.accept("count")) name.count = in_.number("the count");
  in_.expect("as");
  name.text = in_.text("the name");
  part_.names.push_back(std::move(name));
}

void PartReader::read_instruction(std::string_view mnemonic) {
  const auto* form = std::find_if(kForms.begin(), kForms.end(),
                                  [&](const Form& known) { return known.mnemonic == mnemonic; });
  if (form == kForms.end()) in_.fail("there is no instruction {}.", excerpt(mnemonic));
  if (part_.code.size() == kMostInstructions) {
    in_.fail("rank {} has over {} instructions. Use a loop.", rank_, kMostInstructions);
  }
  Instruction instruction{form->opcode, form->selector};
  const auto first_operand = static_cast<uint32_t>(part_.operands.size());
  for (const Item& item : form->items) read(item, instruction);
  if (part_.operands.size() > first_operand) instruction.a = first_operand;

  if (in_.accept("@")) {
    const uint32_t file = text_index(in_.text("the source file"));
    in_.expect(":");
    part_.sources.push_back(
        {file, static_cast<uint32_t>(in_.number("the source line", UINT32_MAX))});
  } else {
    // It was written by hand, so this is its source.
    const std::string& path = in_.file();
    part_.sources.push_back({text_index(path.substr(path.rfind('/') + 1)), in_.line()});
  }
  part_.code.push_back(instruction);
  lines_.push_back(in_.line());
}

void PartReader::read(const Item& item, Instruction& i) {
  static const std::vector<std::string_view> dtypes = names_of<tutti_dtype>();
  static const std::vector<std::string_view> ops = names_of<tutti_op>();
  switch (item.field) {
    case Field::none:
      break;
    case Field::literal:
      in_.expect(item.literal);
      break;
    case Field::set_a:
      i.a = destination();
      break;
    case Field::set_c:
      i.c = destination();
      break;
    case Field::b:
      i.b = value();
      break;
    case Field::c:
      i.c = value();
      break;
    case Field::zero_c:
      i.c = constant(0);
      break;
    case Field::label:
      references_.push_back({static_cast<uint32_t>(part_.code.size()), in_.word("a label")});
      break;
    case Field::message:
      i.a = text_index(in_.text("the message"));
      break;
    case Field::table:
      i.selector = in_.choice("a table", kTableNames);
      break;
    case Field::counter:
      i.selector = in_.number("the counter", kCounters - 1);
      break;
    case Field::place:
      place();
      break;
    case Field::outputs:
      i.outputs = places();
      break;
    case Field::inputs:
      i.b = places();
      break;
    case Field::precision:
      i.selector |= in_.choice("a precision", kPrecisionNames);
      break;
    case Field::partial:
      i.outputs = 1;
      partial();
      break;
    case Field::partials:
      do {
        if (++i.b > kMostRanks) in_.fail("at most {} inputs can be combined.", kMostRanks);
        partial();
      } while (in_.accept(","));
      break;
    case Field::arithmetic:
      if (!in_.accept("as")) break;
      i.selector = kTyped;
      i.types = Instruction::types_of(static_cast<tutti_dtype>(in_.choice("a type", dtypes)));
      i.types += in_.choice("an operation", ops);
      break;
    case Field::wide_type:
      i.types = Instruction::types_of(static_cast<tutti_dtype>(in_.choice("a type", dtypes)));
      break;
    case Field::narrow_type:
      i.outputs = in_.choice("a type", dtypes);
      break;
    case Field::sender:
      i.b = in_.accept("from") ? value() : constant(kNoRank);
      break;
    case Field::external:
      if (in_.accept("external")) i.selector |= kExternal;
      break;
  }
}

Register PartReader::new_register() {
  if (part_.register_count == kMostRegisters) {
    in_.fail("rank {} has over {} registers and constants.", rank_, kMostRegisters);
  }
  return part_.register_count++;
}

Register PartReader::constant(uint64_t number) {
  const auto [known, is_new] = constants_.try_emplace(number);
  if (is_new) {
    known->second = new_register();
    part_.constants.emplace_back(known->second, number);
  }
  return known->second;
}

PartReader::Name& PartReader::named(std::string_view name) {
  if (const auto known = names_.find(name); known != names_.end()) return known->second;
  return names_[std::string(name)] = {new_register(), in_.line(), false};
}

Register PartReader::value() {
  if (in_.at_number()) return constant(in_.number("a constant"));
  return named(in_.word("a register or a number")).index;
}

Register PartReader::destination() {
  if (in_.at_number()) in_.fail_expected("a register");
  const std::string_view word = in_.word("a register");
  Name& name = named(word);
  if (name.index < kFirstKernelArgument + spec_.arguments) {
    in_.fail("{} is an argument, and cannot be set.", excerpt(word));
  }
  name.is_set = true;
  return name.index;
}

void PartReader::place() {
  Operand operand{static_cast<Space>(in_.choice("a space", kSpaceNames))};
  if (in_.accept("[")) {
    operand.rank = value();
    in_.expect("]");
  } else {
    operand.rank = constant(rank_);
  }
  operand.offset = in_.accept("+") ? value() : constant(0);
  part_.operands.push_back(operand);
}

void PartReader::partial() {
  place();
  if (!in_.accept("as")) return;
  part_.operands.back().precision =
      static_cast<Precision>(in_.choice("a precision", kPrecisionNames));
}

uint32_t PartReader::places() {
  uint32_t count = 0;
  do {
    if (++count > kMostOperands) {
      in_.fail("a reduction has at most {} inputs and outputs.", kMostOperands);
    }
    place();
  } while (in_.accept(","));
  return count;
}

uint32_t PartReader::text_index(const std::string& text) {
  const auto [known, is_new] = texts_.try_emplace(text, part_.texts.size());
  if (is_new) part_.texts.push_back(text);
  return known->second;
}

// The validator blames an instruction's source, but the mistake is in this file.
void PartReader::validate_by_line() {
  std::vector<Source> sources;
  sources.reserve(lines_.size());
  for (const uint32_t line : lines_)
    sources.push_back({static_cast<uint32_t>(part_.texts.size()), line});
  const std::string file = in_.file().substr(0, kMostTextBytes);
  part_.texts.push_back(file);
  part_.sources.swap(sources);
  try {
    validate(spec_, part_);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(file + ":")) throw;
    in_.fail_at(first_line_, fmt::format("in rank {}, {}", rank_, error.what()));
  }
  part_.sources.swap(sources);
  part_.texts.pop_back();
}

Part PartReader::finish() {
  for (const auto& [instruction, label] : references_) {
    const auto target = labels_.find(label);
    if (target == labels_.end()) {
      in_.fail_at(lines_[instruction],
                  fmt::format("rank {} has no label {}.", rank_, excerpt(label)));
    }
    part_.code[instruction].a = target->second;
  }
  for (const auto& [word, name] : names_) {
    if (!name.is_set && !is_numbered(word)) {
      in_.fail_at(name.first_line, fmt::format("rank {} never sets {}.", rank_, excerpt(word)));
    }
  }
  validate_by_line();
  return std::move(part_);
}

}  // namespace tutti::program
