// Tuning tables: where a machine is better served otherwise than by the built-in selection.
// docs/tuning.md defines the file.
#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/selection.hpp"

namespace tutti {

inline constexpr size_t kMostTuningBytes = 4 * kMiB;
inline constexpr size_t kMostTuningRows = 16384;

enum class Buffers : uint8_t { ordinary, shared };
constexpr const char* name_of(Buffers buffers) {
  return buffers == Buffers::shared ? "shared" : "ordinary";
}

/// Calls that differ only in their size, type and operation.
struct CallClass {
  GroupShape group;
  tutti_call_kind kind;
  Buffers buffers;

  auto operator<=>(const CallClass&) const = default;
};

/// For shared buffers: do as for ordinary ones.
inline constexpr Choice kStaged{Algorithm::automatic, 0};

/// An uneven call's algorithm is chosen before its size is known, and a barrier has no size.
bool is_tunable(tutti_call_kind kind);
/// All that a table may choose for such calls, by algorithm and then by slot. `tutti check --all`
/// checks each.
std::vector<Choice> tunable_choices(const CallClass& calls);

struct TuningRow {
  CallClass calls;
  uint64_t above;  ///< bytes of one rank's block
  uint64_t up_to;
  Choice choice;
  std::string comment = {};  ///< from its "#" on
};

/// Its rows are sorted, do not overlap, and hold only tunable choices.
class Tuning {
 public:
  /// Any bytes give a table, or an Error that names `file` and the line.
  static Tuning from_text(std::string_view text, const std::string& file);
  static Tuning load(const std::string& path);
  /// Refuses a table that would be too long to load.
  std::string to_text() const;

  const std::vector<TuningRow>& rows() const { return rows_; }
  /// Equal for tables that choose the same, whatever their comments, spelling and order of rows.
  uint64_t digest() const;

  /// Gives these sizes back to the built-in selection.
  void erase(const CallClass& calls, uint64_t above, uint64_t up_to);
  /// Takes the row's sizes from whichever rows had them. Throws if it is not a valid one.
  void set(TuningRow row);

 private:
  std::vector<std::string> remarks_;  // the lines that hold only a comment
  std::vector<TuningRow> rows_;
};

/// Throws, and says what would be right, unless a table may hold the row.
void validate(const TuningRow& row);

/// As a table spells them: "1000", "4K", "any"; "packets", "one_shot 64K".
std::string spell_size(uint64_t bytes);
std::string spell(Choice choice);

}  // namespace tutti
