#include "algorithms/catalog.hpp"
#include "cli/shell.hpp"
#include "program/text.hpp"
#include "show/model.hpp"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// Writes the file p.
std::string with_file(const std::string& header, const std::string& ranks) {
  return "cat >p <<'END'\ntutti_program 1\n" + header + "\n" + ranks + "\nend\nEND\n";
}

TEST(Show, PrintsABuiltInThatItReadsBack) {
  const Outcome outcome =
      shell("tutti show all_reduce -a two_shot -n 3 >p && tutti show p | tee again && cmp p again");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, to_text(*builtin_program(TUTTI_ALL_REDUCE, Algorithm::two_shot, 3)));
  EXPECT_THAT(shell("tutti show gather -b 8").output, HasSubstr("name \"packets gather\""));
}

TEST(Show, PredictsByLatencyAndBandwidth) {
  // 1000 bytes take 0.5 µs within rank 0, the signal 3 µs, and rank 1's read 10 µs.
  const std::string file = with_file(
      "name t\nkind broadcast\nranks 2",
      "rank 0\ncopy stage <- input length bytes\nsignal counter 0\nhalt\n"
      "rank 1\nwait rank 0 counter 0 reaches 1\ncopy output <- stage[0] length bytes\nhalt");
  const Outcome outcome = shell(file +
                                "tutti show p --svg o -b 1000 --latency 3 --bandwidth 0.1 "
                                "--copy-bandwidth 2 && grep -c 'data faint' o");
  EXPECT_EQ(outcome.output, "broadcast of 1000 B on 2 ranks: the model predicts 13.5 µs.\n1\n");
}

TEST(Show, ARanksLanesShareItsProcessor) {
  using program::Opcode;
  // Lane 1 is listed first but waits for a peer, so lane 2 goes ahead of it.
  const check::Trace trace{{{.rank = 1, .opcode = Opcode::set_bits},
                            {.rank = 0, .lane = 1, .opcode = Opcode::wait_bits, .after = {0}},
                            {.rank = 0, .lane = 1, .opcode = Opcode::copy, .bytes = 2000},
                            {.rank = 0, .lane = 2, .opcode = Opcode::copy, .bytes = 3000}},
                           true};
  EXPECT_DOUBLE_EQ(show::predict(trace, {.latency = 1, .copy_bandwidth = 1}).total, 5);
}

TEST(Show, UsersTextStaysText) {
  const std::string file =
      with_file(R"(name "</title><script>a&b\x01\xff\xef\xbf\xbf")"
                "\nkind all_reduce\nranks 1",
                "rank 0\ncopy output <- input length bytes @ \"<b>.cpp\":1\nhalt");
  const Outcome outcome = shell(file + "tutti show p --svg -");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, HasSubstr("&lt;/title&gt;&lt;script&gt;a&amp;b\uFFFD\uFFFD\uFFFD<"));
  EXPECT_THAT(outcome.output, HasSubstr("&lt;b&gt;.cpp:1"));
  EXPECT_THAT(outcome.output, Not(testing::ContainsRegex("<script|<b>")));
}

TEST(Show, AKernelTakesArgumentsByRank) {
  const std::string body = "scratch_bytes 8000\ncopy scratch <- scratch+4000 length arg1\nhalt\n";
  const std::string file = with_file("name k\nkind kernel\nranks 2\narguments 2",
                                     "rank 0\n" + body + "rank 1\n" + body) +
                           "tutti show p --svg o --copy-bandwidth 1 ";
  EXPECT_THAT(shell(file + "--arguments 0,1000").output, HasSubstr("predicts 1 µs"));
  EXPECT_THAT(shell(file + "--arguments 0,1000 --arguments 0,0x7d0").output,
              HasSubstr("predicts 2 µs"));
  expect_failure(file, 1, "takes 2 arguments");
}

TEST(Show, DrawsADeadlockAndFails) {
  const std::string file = with_file("name t\nkind barrier\nranks 2",
                                     "rank 0\nhalt\nrank 1\nwait rank 0 counter 0 reaches 1\nhalt");
  expect_failure(file + "tutti show p --svg -", 1,
                 "it does not finish. `tutti check` says why.</text>");
}

TEST(Show, RefusesBadInput) {
  expect_failure("tutti show allreduce", 1, "cannot read \"allreduce\"");
  expect_failure("echo hello >p; tutti show p", 1, "p:1: this is not a Tutti program");
  expect_failure("tutti show gather -a two_shot", 1, "gather has no algorithm two_shot");
  expect_failure("tutti show gather >p; tutti show p -n 4", 2, "leave out -n and -a");
  expect_failure("tutti show gather --svg o -r 2", 1, "no root 2 among 2 ranks");
  expect_failure("tutti show gather --svg o --bandwidth nan", 2, "--bandwidth");
  expect_failure("tutti show gather --svg absent/o", 1, "cannot write \"absent/o\"");
  expect_failure("tutti show gather >/dev/full", 1, "No space left");
  expect_failure("tutti show all_reduce -a packets -b 64M --svg o", 1, "Draw fewer bytes");
}

}  // namespace
}  // namespace tutti::test
