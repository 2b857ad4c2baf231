// The programs of dispatch and combine, and the table of moves that steers them.
#pragma once

#include "base/hosts.hpp"
#include "program/program.hpp"

namespace tutti {

/// The types in which a row lies along its way. Those of 8 bits are blocks: see Builder::convert.
struct RowTypes {
  tutti_dtype element;  ///< in the callers' buffers
  tutti_dtype staged;   ///< between the ranks of a host
  tutti_dtype sent;     ///< between hosts

  auto operator<=>(const RowTypes&) const = default;
};

/// All that a program depends on, besides the hosts. It serves any routing, and rows of any length.
struct RoutedForm {
  tutti_call_kind kind;
  RowTypes types;
  bool sums_rows;  ///< a rank may have several rows of a token to combine

  auto operator<=>(const RoutedForm&) const = default;
};

/// A call moves its tokens in chunks, through slots of the staging memory. Step i stages chunk i,
/// and delivers the chunk that is `lag` before it.
struct RoutedPipeline {
  explicit constexpr RoutedPipeline(bool spans_hosts) : lag(spans_hosts ? 2 : 1) {}

  size_t lag;
  /// A rank signals in each step, but waits only for the signals of the step before. So it learns
  /// that a chunk has been delivered everywhere 3 steps after it has delivered that one itself.
  size_t slots = lag + 3;
};

/// The first word of Table::moves says where reading starts, and the rest is read in turn. A list
/// is its length, and then its entries.
///
///     elements in a row; the accumulator's place in the stage; the list `zeros`; steps
///     for each step of a dispatch: stage, [sends, receives,] deliver
///     for each step of a combine:  stage, [relay, sends, receives,] deliver
///
/// The lists in brackets are there on several hosts. Offsets are in bytes.
///
/// | List            | An entry                                                                  |
/// |-----------------|---------------------------------------------------------------------------|
/// | zeros           | an offset in the output, and a length                                     |
/// | stage           | an offset in the stage, and one in the input. If the form sums rows, the  |
/// |                 | second is a list of offsets, each with the place of its weight            |
/// | sends, receives | a rank, an offset in the stage, and a length                              |
/// | relay           | an offset in the stage, and a list of staged rows to sum there            |
/// | deliver         | an offset in the output, and a staged row; in a combine, a list of them   |
///
/// A staged row is a rank and an offset in its stage. In a combine, kReceived in place of the rank
/// means a row in this rank's stage that came from another host. Weights lie before the start,
/// two in a word, and their places count in float32.
inline constexpr uint64_t kReceived = program::kNoRank;

std::shared_ptr<const program::Program> record_routed(const RoutedForm& form, const Hosts& hosts);

}  // namespace tutti
