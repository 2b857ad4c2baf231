// Tuning tables as files, and what a selection makes of them.

#include <fmt/format.h>

#include <set>

#include "base/errors.hpp"
#include "check/builtins.hpp"
#include "check/layout.hpp"
#include "tuning/tables.hpp"

namespace tutti::test {
namespace {

constexpr Algorithm kAuto = Algorithm::automatic;

Selection selection_on(const char* layout, bool oversubscribed, const Tuning& table) {
  const Hosts hosts = cli::parse_layout(layout);
  Selection selection(hosts, oversubscribed, cli::usual_half_bytes(hosts));
  selection.tune(table, 1);
  return selection;
}

std::string choice_for(const Selection& selection, tutti_call_kind kind, size_t bytes,
                       bool shared = false) {
  return spell(shared && selection.offers_zero_copy(kind, bytes, kAuto)
                   ? selection.zero_copy(kind, bytes, kAuto)
                   : selection.staged(kind, bytes, kAuto));
}

TEST(TuningTable, OfVersionOneIsReadAndLaidOverTheBuiltInRows) {
  const Tuning table = Tuning::load(TUTTI_TUNING_SAMPLE);
  const Selection pair = selection_on("2", false, table);
  const Selection usual = selection_on("2", false, {});
  const auto all_reduce = [&](size_t bytes, bool shared = false) {
    return choice_for(pair, TUTTI_ALL_REDUCE, bytes, shared);
  };
  EXPECT_EQ(all_reduce(1), "one_shot 8K");
  EXPECT_EQ(all_reduce(512), "one_shot 8K");
  EXPECT_EQ(all_reduce(2048), "packets");
  EXPECT_EQ(all_reduce(kMiB + 1), "two_shot 64K");
  EXPECT_EQ(all_reduce(SIZE_MAX), "two_shot 64K");
  EXPECT_EQ(all_reduce(2048, true), "packets");
  EXPECT_EQ(all_reduce(kMiB, true), "zero_copy 1M");
  for (const size_t bytes : {size_t{0}, size_t{513}, size_t{2049}, kMiB})
    EXPECT_EQ(all_reduce(bytes), choice_for(usual, TUTTI_ALL_REDUCE, bytes));
  EXPECT_EQ(all_reduce(4001, true), choice_for(usual, TUTTI_ALL_REDUCE, 4001, true));

  const auto on = [&](const char* layout, bool oversubscribed, tutti_call_kind kind, size_t bytes) {
    return choice_for(selection_on(layout, oversubscribed, table), kind, bytes);
  };
  EXPECT_EQ(on("8", true, TUTTI_REDUCE_SCATTER, 8 * kKiB), "one_shot 128K");
  EXPECT_EQ(on("2x2", false, TUTTI_BROADCAST, 256 * kKiB), "doubling 512K");
  EXPECT_EQ(on("3+1", true, TUTTI_ALL_GATHER, 2 * kMiB), "direct 128K");
  // Rows are for one shape of communicator.
  EXPECT_EQ(on("2", true, TUTTI_ALL_REDUCE, 8), "packets");
  EXPECT_EQ(on("3", false, TUTTI_ALL_REDUCE, 8), "packets");
  EXPECT_EQ(on("1+1", false, TUTTI_ALL_REDUCE, 8), "doubling 256K");
}

TEST(TuningTable, IsWrittenAsItWasRead) {
  EXPECT_EQ(Tuning::load(TUTTI_TUNING_SAMPLE).to_text(), read_file(TUTTI_TUNING_SAMPLE, kMiB));
}

TEST(TuningTable, HasADigestOfWhatItChoosesAlone) {
  const auto digest = [](const char* rows) { return table_of(rows).digest(); };
  const uint64_t one = digest("1 2 enough reduce ordinary 0 2K one_shot 8K");
  EXPECT_EQ(digest("1 2 enough reduce ordinary 1KiB 2k one_shot 8192 # x\r\n\r\n"
                   "\t1 2 enough reduce ordinary 0 1024 one_shot 8K"),
            one);
  EXPECT_NE(digest("1 2 enough reduce ordinary 0 2K one_shot 16K"), one);
  EXPECT_NE(digest("1 2 enough reduce ordinary 0 2049 one_shot 8K"), one);
  EXPECT_NE(digest("1 3 enough reduce ordinary 0 2K one_shot 8K"), one);
  EXPECT_EQ(digest(""), Tuning().digest());
}

TEST(TuningTable, GivesANewRowItsSizesAndKeepsTheRest) {
  Tuning table = table_of("1 2 enough reduce ordinary 0 8K one_shot 8K # mine");
  table.set({table.rows()[0].calls, kKiB, 2 * kKiB, {Algorithm::packets, 0}});
  EXPECT_EQ(table.to_text(), table_of("1 2 enough reduce ordinary 0 1K one_shot 8K # mine\n"
                                      "1 2 enough reduce ordinary 1K 2K packets -\n"
                                      "1 2 enough reduce ordinary 2K 8K one_shot 8K # mine")
                                 .to_text());
}

TEST(TuningTable, ThatIsWrongIsRefusedWithItsLine) {
  const auto refused = [](const std::string& text, const std::string& phrase,
                          tutti_status status = TUTTI_ERROR_INVALID_ARGUMENT) {
    EXPECT_THAT([&] { Tuning::from_text(text, "t"); }, FailsWith(status, phrase)) << text;
  };
  refused("", "t:1: this is not a tuning table");
  refused("tutti_tuning 2\nanything", "Upgrade Tutti", TUTTI_ERROR_UNSUPPORTED);
  refused("tutti_tuning 1\nranks hosts", "t:2: expected \"hosts\"");
  refused(table_text("").substr(0, table_text("").size() - 4), "Was it cut short?");
  refused(table_text("") + table_text(""), "t:5: there is more after \"end\"");
  refused(std::string(kMostTuningBytes + 1, ' '), "over the limit of 4 MiB");
  for (const auto& [row, phrase] : std::vector<std::pair<std::string, std::string>>{
           {"1 2 enough allreduce", "expected a collective (all_reduce, "},
           {"1 2 enough reduce ordinary 0 1.5K", "\"up_to\" is \"1.5K\""},
           {"1 2 enough reduce ordinary 0 1KB", "\"up_to\" is \"1KB\""},
           {"1 2 enough reduce ordinary 0 99999999999G", "\"up_to\" is"},
           {"1 2 enough reduce ordinary 0 1K packets", "expected the slot"},
           {"1 2 enough reduce ordinary 0 1K packets - 3", "expected the end of the line"},
           {"1 2 enough reduce ordinary 1K 1K packets -", "no size is above 1K and up to 1K"},
           {"3 2 any reduce ordinary 0 1K direct 1M", "no communicator has 2 ranks on 3 hosts"},
           {"2 2 enough reduce ordinary 0 1K direct 1M", "cores must be"},
           {"1 2 enough all_to_all_v ordinary 0 1K packets -", "all_to_all_v cannot be tuned"},
           {"1 2 enough gather ordinary 0 1K two_shot 8K", "two_shot does not serve this gather"},
           {"1 2 enough reduce ordinary 0 1K one_shot 24K", "one_shot has not been checked"},
           {"2 2 any reduce shared 0 1K staged -", "shared buffers have rows of their own only"},
       }) {
    refused(table_text(row), "t:3: " + phrase);
  }
  refused(table_text("1 2 enough reduce ordinary 1K 4K packets -\n"
                     "1 2 enough reduce ordinary 0 1025 packets -"),
          "t:4: its sizes overlap those of line 3");
}

// Every row that could be written for `kind`, right or wrong.
std::vector<std::string> every_row(const GroupShape& group, tutti_call_kind kind) {
  std::vector<std::string> rows;
  for (const char* buffers : {"ordinary", "shared"}) {
    for (const char* algorithm : kAlgorithmNames) {
      for (const char* slot : {"-", "64", "4K", "8K", "9K", "16K", "64K", "128K", "256K", "512K",
                               "1M", "4M", "8M", "4G", "4194312K"}) {
        rows.push_back(fmt::format("{} {} {} {} {} 0 any {} {}", group.hosts, group.ranks,
                                   group.hosts == 1 ? "enough" : "any", name_of(kind), buffers,
                                   algorithm == kAlgorithmNames[0] ? "staged" : algorithm, slot));
      }
    }
  }
  return rows;
}

TEST(TuningTable, CanChooseOnlyWhatServesAndHasBeenChecked) {
  size_t changed = 0;
  for (const char* layout : {"2", "128", "3+1", "64x8"}) {
    const Hosts hosts = cli::parse_layout(layout);
    for (const tutti_call_kind kind : {TUTTI_ALL_REDUCE, TUTTI_ALL_GATHER, TUTTI_ALL_TO_ALL,
                                       TUTTI_ALL_GATHER_V, TUTTI_BARRIER}) {
      std::set<std::string> checked = {"packets"};  // it has no slot, and is always checked
      for (const auto& [choice, scenario] : cli::tunable_scenarios(kind, hosts))
        checked.insert(spell({choice.algorithm, static_cast<uint32_t>(scenario.slot_bytes)}));
      for (const std::string& row : every_row(GroupShape::of(hosts, false), kind)) {
        Tuning table;
        try {
          table = table_of(row);
        } catch (const Error&) {
          continue;
        }
        const bool shared = table.rows()[0].calls.buffers == Buffers::shared;
        for (const size_t half_bytes : {program::kLeastStageBytes, cli::usual_half_bytes(hosts)}) {
          SCOPED_TRACE(fmt::format("{} in {} bytes", row, half_bytes));
          const Selection usual(hosts, false, half_bytes);
          Selection tuned = usual;
          tuned.tune(table, 1);
          const Choice staged = tuned.staged(kind, kKiB, kAuto);
          ASSERT_TRUE(has_algorithm(kind, staged.algorithm));
          ASSERT_NE(staged.algorithm, Algorithm::zero_copy);
          ASSERT_EQ(spans_hosts(staged.algorithm), hosts.count() > 1);
          ASSERT_LE(staged.slot_bytes * staging_slots(staged.algorithm), half_bytes);
          ASSERT_FALSE(hosts.count() > 1 && tuned.offers_zero_copy(kind, kKiB, kAuto));
          // A forced algorithm must not take the slot of a row for another.
          for (const Algorithm forced : {Algorithm::two_shot, Algorithm::doubling})
            ASSERT_EQ(tuned.staged(kind, kKiB, forced), usual.staged(kind, kKiB, forced));
          const std::string chosen = choice_for(tuned, kind, kKiB, shared);
          if (chosen == choice_for(usual, kind, kKiB, shared)) continue;
          ASSERT_THAT(checked, testing::Contains(chosen));
          ++changed;
        }
      }
    }
  }
  EXPECT_GT(changed, 100);
}

}  // namespace
}  // namespace tutti::test
