// A tuning table as a file. It has the words and comments of a program's.

#include <cctype>
#include <charconv>

#include "algorithms/tuning.hpp"
#include "base/file.hpp"
#include "program/scanner.hpp"

namespace tutti {
namespace {

using program::Scanner;

constexpr std::string_view kTuningMagic = "tutti_tuning";
// Raise it when a file may hold something that earlier readers do not know.
constexpr uint64_t kTuningVersion = 1;

constexpr std::array<std::string_view, 9> kTuningColumns = {
    "hosts", "ranks", "cores", "collective", "buffers", "above", "up_to", "algorithm", "slot"};
constexpr std::array<std::string_view, 3> kCoresNames = {"any", "enough", "too_few"};
constexpr std::array<std::string_view, 2> kBuffersNames = {"ordinary", "shared"};
constexpr std::string_view kSizeUnits = "KMG";

std::string_view algorithm_in_table(Algorithm algorithm) {
  return algorithm == kStaged.algorithm ? "staged" : name_of(algorithm);
}

template <class Enum>
Enum read_name(Scanner& in, const char* what, size_t count, const auto& name) {
  std::vector<std::string_view> names(count);
  for (size_t index = 0; index < count; ++index) names[index] = name(static_cast<Enum>(index));
  return static_cast<Enum>(in.choice(what, names));
}

uint64_t read_size(Scanner& in, const char* what) {
  if (in.accept("any")) return UINT64_MAX;
  const std::string_view word = in.word(what);
  uint64_t number = 0;
  const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  std::string unit(word.substr(stop - word.data()));
  for (char& letter : unit) letter = static_cast<char>(std::toupper(letter));
  const size_t power = unit.empty() ? 0 : kSizeUnits.find(unit[0]) + 1;
  const bool known = unit.empty() || (power != 0 && (unit.size() == 1 || unit.substr(1) == "IB"));
  if (error != std::errc() || !known || number > UINT64_MAX >> (10 * power)) {
    in.fail("{} is {}, but must be a whole number of bytes such as 512, 4K or 1M.", what,
            program::excerpt(word));
  }
  return number << (10 * power);
}

TuningRow read_tuning_row(Scanner& in) {
  TuningRow row{};
  auto& [group, kind, buffers] = row.calls;
  group.hosts = static_cast<int>(in.number("the number of hosts", kMaxRanks));
  group.ranks = static_cast<int>(in.number("the number of ranks", kMaxRanks));
  group.cores = static_cast<Cores>(in.choice("the cores", kCoresNames));
  kind = read_name<tutti_call_kind>(in, "a collective", kKindNames.size(),
                                    [](tutti_call_kind any) { return name_of(any); });
  buffers = static_cast<Buffers>(in.choice("the buffers", kBuffersNames));
  row.above = read_size(in, "\"above\"");
  row.up_to = read_size(in, "\"up_to\"");
  row.choice.algorithm =
      read_name<Algorithm>(in, "an algorithm", kAlgorithmNames.size(), algorithm_in_table);
  const uint64_t slot_bytes = in.accept("-") ? 0 : read_size(in, "the slot");
  row.choice.slot_bytes = static_cast<uint32_t>(std::min<uint64_t>(slot_bytes, UINT32_MAX));
  row.comment = in.comment();
  try {
    validate(row);
  } catch (const Error& error) {
    in.fail("{}", error.what());
  }
  return row;
}

void read_tuning_version(Scanner& in) {
  const uint64_t version = in.number("the format's version");
  if (version == 0) in.fail("versions count from 1.");
  if (version > kTuningVersion) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "{}:{}: the table is in version {} of the format, but this Tutti reads up to version {}. "
         "Upgrade Tutti.",
         in.file(), in.line(), version, kTuningVersion);
  }
}

std::string tuning_line(const std::array<std::string_view, kTuningColumns.size()>& cells,
                        std::string_view comment) {
  constexpr std::array<size_t, kTuningColumns.size()> kWidths = {5, 5, 7, 14, 8, 6, 6, 9, 4};
  std::string line;
  for (size_t i = 0; i < cells.size(); ++i) line += fmt::format("{:<{}}  ", cells[i], kWidths[i]);
  line += comment;
  return line.erase(line.find_last_not_of(' ') + 1) + '\n';
}

}  // namespace

std::string spell_size(uint64_t bytes) {
  if (bytes == UINT64_MAX) return "any";
  size_t power = 0;
  for (; bytes != 0 && bytes % kKiB == 0 && power < kSizeUnits.size(); ++power) bytes /= kKiB;
  return fmt::format("{}{}", bytes, power == 0 ? "" : kSizeUnits.substr(power - 1, 1));
}

std::string spell(Choice choice) {
  const std::string name(algorithm_in_table(choice.algorithm));
  return choice.slot_bytes == 0 ? name : name + ' ' + spell_size(choice.slot_bytes);
}

Tuning Tuning::from_text(std::string_view text, const std::string& file) {
  if (text.size() > kMostTuningBytes) {
    fail_argument("{} is over the limit of {} MiB.", file, kMostTuningBytes / kMiB);
  }
  Tuning table;
  Scanner in(text, file);
  const auto next_line = [&] {
    if (!in.comment().empty()) table.remarks_.emplace_back(in.comment());
    return in.next_line(&table.remarks_);
  };
  if (!next_line() || !in.accept(kTuningMagic)) {
    in.fail("this is not a tuning table, which begins \"{} 1\" or another version.", kTuningMagic);
  }
  read_tuning_version(in);
  next_line();
  for (const std::string_view column : kTuningColumns) in.expect(column);

  std::vector<std::pair<TuningRow, uint32_t>> rows;  // with their lines
  for (bool more = next_line(); !in.accept("end"); more = in.next_line(&table.remarks_)) {
    if (!more) in.fail("the file stops before its last line, \"end\". Was it cut short?");
    if (rows.size() == kMostTuningRows) in.fail("there are over {} rows.", kMostTuningRows);
    rows.emplace_back(read_tuning_row(in), in.line());
  }
  if (next_line()) in.fail("there is more after \"end\". Put all rows before it.");

  std::ranges::sort(rows, {}, [](const auto& entry) {
    return std::tie(entry.first.calls, entry.first.above, entry.second);
  });
  for (size_t index = 0; index < rows.size(); ++index) {
    auto& [row, line] = rows[index];
    if (index != 0 && table.rows_.back().calls == row.calls &&
        table.rows_.back().up_to > row.above) {
      const uint32_t other = rows[index - 1].second;
      in.fail_at(std::max(line, other),
                 fmt::format("its sizes overlap those of line {}. Give each size to one row.",
                             std::min(line, other)));
    }
    table.rows_.push_back(std::move(row));
  }
  return table;
}

Tuning Tuning::load(const std::string& path) {
  return from_text(read_file(path, kMostTuningBytes), path);
}

std::string Tuning::to_text() const {
  std::string text = fmt::format("{} {}\n", kTuningMagic, kTuningVersion);
  for (const std::string& remark : remarks_) text += remark + '\n';
  text += tuning_line(kTuningColumns, "");
  for (const TuningRow& row : rows_) {
    const auto& [group, kind, buffers] = row.calls;
    text += tuning_line(
        {std::to_string(group.hosts), std::to_string(group.ranks),
         kCoresNames[static_cast<size_t>(group.cores)], name_of(kind), name_of(buffers),
         spell_size(row.above), spell_size(row.up_to), algorithm_in_table(row.choice.algorithm),
         row.choice.slot_bytes == 0 ? "-" : spell_size(row.choice.slot_bytes)},
        row.comment);
  }
  text += "end\n";
  if (rows_.size() > kMostTuningRows || text.size() > kMostTuningBytes) {
    fail_argument("the table would have over {} rows or {} MiB. Use several files.",
                  kMostTuningRows, kMostTuningBytes / kMiB);
  }
  return text;
}

}  // namespace tutti
