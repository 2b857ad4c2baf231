#include "check/result.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/tree.hpp"
#include "check/machine.hpp"
#include "kernels/combine.hpp"

namespace tutti::check {
namespace {

using program::Table;

constexpr int kAllRanks = -1;
constexpr int kNobody = -2;  // a gap between blocks
constexpr size_t kLongestExample = 60;

/// A part of one rank's output.
struct Block {
  uint64_t at;
  uint64_t bytes;
  int from;
};

class ResultCheck {
 public:
  ResultCheck(const Machine& machine, tutti_call_kind kind, int ranks, uint32_t call,
              const Scenario& scenario, Order& order)
      : machine_(machine),
        terms_(machine.terms()),
        collective_(kCollectives[kind]),
        ranks_(ranks),
        call_(call),
        scenario_(scenario),
        element_(kDtypes[scenario.dtype].size),
        order_(order) {}

  std::optional<Finding> run() {
    for (rank_ = 0; rank_ < ranks_; ++rank_) {
      if (machine_.output(rank_).empty()) continue;
      if (collective_.pattern == Pattern::all_reduce && rank_ > 0) {
        if (is_like_rank_0()) continue;
        order_.ranks_differ = true;
      }
      if (auto fault = check_output()) return fault;
    }
    return doubt_;
  }

 private:
  bool is_like_rank_0() const {
    return std::ranges::equal(
        machine_.output(rank_), machine_.output(0),
        [](const auto& a, const auto& b) { return a.end == b.end && a.content == b.content; });
  }

  uint64_t entry(int rank, Table table, int peer) const {
    return machine_.buffers(rank).tables[static_cast<size_t>(table) * ranks_ + peer];
  }

  // Where in its input `from` keeps the block for this rank.
  uint64_t sent_at(int from) const {
    if (collective_.uneven) return entry(from, Table::send_offset, rank_);
    return collective_.in.extent == Extent::one_block ? 0 : scenario_.bytes * rank_;
  }

  std::vector<Block> blocks() const {
    const uint64_t total = machine_.buffers(rank_).output_bytes;
    if (collective_.reduces()) return {{0, total, kAllRanks}};
    if (collective_.in.root_only) return {{0, total, scenario_.root}};
    std::vector<Block> sent;
    for (int from = 0; from < ranks_; ++from) {
      const Block block = collective_.uneven ? Block{entry(rank_, Table::recv_offset, from),
                                                     entry(rank_, Table::recv_bytes, from), from}
                                             : Block{scenario_.bytes * from, scenario_.bytes, from};
      if (block.bytes != 0) sent.push_back(block);
    }
    std::ranges::sort(sent, {}, &Block::at);
    std::vector<Block> all;
    uint64_t end = 0;
    for (const Block& block : sent) {
      if (block.at > end) all.push_back({end, block.at - end, kNobody});
      all.push_back(block);
      end = block.at + block.bytes;
    }
    return all;
  }

  std::optional<Finding> check_output() {
    auto piece = machine_.output(rank_).begin();
    for (const Block& block : blocks()) {
      for (uint64_t at = block.at; at < block.at + block.bytes;) {
        while (piece->end <= at) ++piece;
        const uint64_t end = std::min(piece->end, block.at + block.bytes);
        opaque_ = false;
        const std::string wrong = judge(block, at, piece->content.shifted(at));
        if (!wrong.empty()) {
          std::string text = fmt::format("{} bytes at {} of rank {}'s output should {}, but {}.",
                                         end - at, at, rank_, expectation(block, at), wrong);
          if (!is_untouched(at, piece->content.shifted(at))) {
            text += fmt::format(" They were last written by {}.", machine_.name(piece->writer));
          }
          if (!opaque_) return Finding{Finding::wrong_result, text};
          if (!doubt_) doubt_ = {Finding::undecided, text};
        }
        at = end;
      }
    }
    return {};
  }

  std::string expectation(const Block& block, uint64_t at) const {
    if (block.from == kNobody) return "stay untouched";
    if (block.from == kAllRanks)
      return fmt::format("be the {} over all ranks", name_of(scenario_.op));
    return fmt::format("come from byte {} of rank {}'s input", sent_at(block.from) + at - block.at,
                       block.from);
  }

  bool is_untouched(uint64_t at, Content content) const {
    const Term& term = terms_[content.term];
    return content.term == kUndefined ||
           (term.kind == Term::source && term.rank == rank_ && term.call == call_ &&
            content.shift == machine_.buffers(rank_).output + at);
  }

  // Says what is wrong with the bytes from `at` on, if anything.
  std::string judge(const Block& block, uint64_t at, Content content) {
    if (block.from == kNobody) return is_untouched(at, content) ? "" : "they are overwritten";
    if (content.term == kUndefined) return "nothing writes them";
    if (block.from == kAllRanks && ranks_ > 1 && at % element_ != 0) {
      return "their first element is pieced together";
    }
    if (std::string wrong = flatten(content, at); !wrong.empty()) return wrong;
    if (std::string wrong = compare_sources(block, at); !wrong.empty()) return wrong;
    if (block.from != kAllRanks) return "";

    const bool as_built_in = follows_tree(content.term, {0, machine_.hosts().count()});
    Order::Kind kind = as_built_in ? Order::as_built_in : Order::fixed;
    if (racing_) kind = Order::depends_on_timing;
    if (kind > order_.kind) {
      order_.kind = kind;
      order_.example.clear();
      spell(content.term, order_.example);
      if (order_.example.size() > kLongestExample)
        order_.example.replace(kLongestExample, -1, "...");
    }
    return "";
  }

  // Only the final result, and a host's of bfloat16, may be rounded to a narrow float.
  bool is_rounded_as_built_in(const Term& term, HostRange node) const {
    if (term.kind != Term::reduction || node.size() == machine_.hosts().count()) return true;
    const auto precision = node.size() > 1 ? program::Precision::node : program::Precision::host;
    return term.unrounded == (growth_of(precision, scenario_.dtype, scenario_.op) != 1);
  }

  bool follows_tree(TermId id, HostRange node) const {
    if (!is_rounded_as_built_in(terms_[id], node)) return false;
    const std::vector<Content>& operands = terms_[id].operands;
    if (node.size() > 1) {
      return operands.size() == 2 && follows_tree(operands[0].term, node.left()) &&
             follows_tree(operands[1].term, node.right());
    }
    const auto is_from = [&](Content content, int rank) {
      return terms_[content.term].kind == Term::source && terms_[content.term].rank == rank;
    };
    const std::vector<int>& ranks = machine_.hosts().ranks(node.first);
    return (ranks.size() == 1 && is_from({id}, ranks[0])) ||
           std::ranges::equal(operands, ranks, is_from);
  }

  void spell(TermId id, std::string& text) const {
    const Term& term = terms_[id];
    if (text.size() > kLongestExample) return;
    if (term.kind != Term::reduction) {
      text += term.kind == Term::source ? std::to_string(term.rank) : "zero";
      return;
    }
    for (const Content& operand : term.operands) {
      text += &operand == term.operands.data() ? '(' : ' ';
      spell(operand.term, text);
    }
    text += ')';
  }

  // Lists the sources from left to right. Terms share their operands, so there may be very many:
  // it stops once some must be doubled.
  std::string flatten(Content whole, uint64_t at) {
    sources_.clear();
    reductions_ = 0;
    racing_ = false;
    complete_ = true;
    const tutti_op op = scenario_.op;
    const bool zero_is_neutral =
        collective_.reduces() && (op == TUTTI_SUM || op == TUTTI_OR || op == TUTTI_XOR);
    for (pending_.assign(1, whole); !pending_.empty();) {
      const Content content = pending_.back();
      const Term& term = terms_[content.term];
      pending_.pop_back();
      if (sources_.size() > 4 * static_cast<size_t>(ranks_)) {
        complete_ = false;
        break;
      }
      if (content.term == kOpaque || reductions_ > kMostReductions) {
        opaque_ = true;
        return "they are computed in a way that the checker does not follow";
      }
      if (term.kind == Term::source) {
        if (term.call != call_)
          return fmt::format("they hold rank {}'s data of an earlier call", term.rank);
        sources_.push_back(content);
      } else if (term.kind == Term::reduction) {
        if (!collective_.reduces()) return "they are reduced";
        if (term.dtype != scenario_.dtype || term.op != op) {
          return fmt::format("they are reduced as the {} of {}", name_of(term.op),
                             name_of(term.dtype));
        }
        if ((content.shift - at - term.phase) % element_ != 0) return kTornText;
        ++reductions_;
        racing_ |= term.racing;
        for (auto operand = term.operands.rbegin(); operand != term.operands.rend(); ++operand) {
          pending_.push_back(operand->shifted(content.shift));
        }
      } else if (term.kind == Term::float32) {
        return "they hold a partial result in float32";
      } else if (content.term == kTorn) {
        return kTornText;
      } else if (content.term != kZeros || !zero_is_neutral) {
        return "they hold a constant";
      }
    }
    return "";
  }

  std::string compare_sources(const Block& block, uint64_t at) {
    const auto is_wanted = [&](int rank) { return block.from == kAllRanks || block.from == rank; };
    for (const Content& source : sources_) {
      const int rank = terms_[source.term].rank;
      const Buffers& theirs = machine_.buffers(rank);
      const uint64_t found = source.shift - theirs.input;
      const uint64_t wanted = sent_at(rank) + at - block.at;
      if (is_wanted(rank) && found == wanted) continue;
      const std::string origin =
          found < theirs.input_bytes
              ? fmt::format("byte {} of its input", found)
              : fmt::format("address {:#x}, outside its input", source.shift);
      return fmt::format("rank {}'s data is misplaced: they hold {}{}", rank, origin,
                         is_wanted(rank) ? fmt::format(", not byte {}", wanted) : "");
    }
    if (block.from != kAllRanks) return "";

    counts_.assign(ranks_, 0);
    for (const Content& source : sources_) ++counts_[terms_[source.term].rank];
    std::vector<int> missing;
    std::vector<int> doubled;
    for (int rank = 0; rank < ranks_; ++rank) {
      if (counts_[rank] == 0 && complete_) missing.push_back(rank);
      if (counts_[rank] > 1) doubled.push_back(rank);
    }
    std::vector<std::string> faults;
    if (!missing.empty()) faults.push_back("the data of " + name_ranks(missing) + " is missing");
    // Taking a value twice does not change the least, the greatest, or which bits any or all have.
    const tutti_op op = scenario_.op;
    const bool may_repeat =
        complete_ && (op == TUTTI_MIN || op == TUTTI_MAX || op == TUTTI_AND || op == TUTTI_OR);
    if (!doubled.empty() && !may_repeat) {
      faults.push_back("the data of " + name_ranks(doubled) + " is doubled");
    }
    return faults.empty() ? "" : fmt::format("{}", fmt::join(faults, " and "));
  }

  static constexpr size_t kMostReductions = size_t{1} << 16;
  static constexpr const char* kTornText = "they are reduced across the edges of their elements";

  const Machine& machine_;
  const Terms& terms_;
  const Collective& collective_;
  int ranks_;
  uint32_t call_;
  const Scenario& scenario_;
  uint64_t element_;
  Order& order_;
  int rank_ = 0;
  std::optional<Finding> doubt_;

  // Of the piece in hand.
  std::vector<Content> pending_;
  std::vector<Content> sources_;
  std::vector<uint32_t> counts_;
  size_t reductions_ = 0;
  bool racing_ = false;
  bool complete_ = true;
  bool opaque_ = false;
};

}  // namespace

std::optional<Finding> check_result(const Machine& machine, tutti_call_kind kind, int ranks,
                                    uint32_t call, const Scenario& scenario, Order& order) {
  if (is_routed(kind)) return check_rows(machine, ranks, call, scenario);
  return ResultCheck(machine, kind, ranks, call, scenario, order).run();
}

}  // namespace tutti::check
