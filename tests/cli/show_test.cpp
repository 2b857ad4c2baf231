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

TEST(Show, PrintsTheFormThatGpusRun) {
  const Outcome outcome = shell("tutti show all_reduce -a two_shot -n 3 --gpu");
  EXPECT_EQ(outcome.output, to_text(*gpu_program(TUTTI_ALL_REDUCE, Algorithm::two_shot, 3)));
  expect_failure("tutti show all_reduce -a tree --gpu", 1, "tree does not run on GPUs");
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
  check::Trace trace;
  const check::StepId set = trace.add({.rank = 1, .opcode = Opcode::set_bits});
  trace.add({.rank = 0, .lane = 1, .opcode = Opcode::wait_bits}, {&set, 1});
  trace.add({.rank = 0, .lane = 1, .opcode = Opcode::copy, .bytes = 2000});
  trace.add({.rank = 0, .lane = 2, .opcode = Opcode::copy, .bytes = 3000});
  EXPECT_DOUBLE_EQ(show::predict(trace, {}, {.latency = 1, .copy_bandwidth = 1}).total, 5);
}

TEST(Show, AHostsRanksShareItsLink) {
  // A block takes 100 µs on a link, after 1 µs for the send. It arrives 7 µs later.
  const auto predict = [](const std::string& hosts, const std::string& ranks) {
    return shell("cat >p <<'END'\ntutti_program 2\nname t\nkind all_reduce\nranks 4\nhosts " +
                 hosts +
                 "\nrank 0\nsend rank 2 <- input length bytes\nhalt\n"
                 "rank 1\nsend rank 3 <- input length bytes\nhalt\n" +
                 ranks +
                 "end\nEND\n"
                 "tutti show p --svg o -b 1000 --latency 0 --network-latency 7 "
                 "--network-overhead 1 --network-bandwidth 0.01 && grep -c 'network faint' o")
        .output;
  };
  const std::string receivers =
      "rank 2\nreceive output <- rank 0 length bytes\nhalt\n"
      "rank 3\nreceive output <- rank 1 length bytes\nhalt\n";
  EXPECT_EQ(predict("0, 1, 2, 3", receivers),
            "all_reduce of 1000 B on 4 ranks of 4 hosts: the model predicts 108 µs.\n2\n");
  EXPECT_THAT(predict("0, 0, 1, 2", receivers), HasSubstr("predicts 208 µs"));
  EXPECT_THAT(predict("0, 1, 2, 2", receivers), HasSubstr("predicts 208 µs"));
  EXPECT_THAT(predict("0, 0, 1, 1", receivers), HasSubstr("predicts 208 µs"));
}

TEST(Show, ModelsAThousandRanks) {
  // Seven levels of 10 µs, if all else is free.
  const Outcome outcome = shell(
      "tutti show barrier --hosts 128x8 --time --latency 0 --network-latency 10 --network-overhead "
      "0");
  EXPECT_EQ(outcome.output, "barrier on 1024 ranks of 128 hosts: the model predicts 70 µs.\n");
}

TEST(Show, TakesALayoutInAnyForm) {
  for (const char* layout : {"2x2+1", "2+2+1", "7,7,3,3,0", "'2 x 2 + 1'"}) {
    EXPECT_THAT(shell(std::string("tutti show barrier --hosts ") + layout).output,
                HasSubstr("\nhosts 0, 0, 1, 1, 2\n"));
  }
  for (const char* layout : {"2x", "0x2", "2x2x2", "1+", "0,,1", "two", "2+99999999999"}) {
    expect_failure(std::string("tutti show barrier --hosts ") + layout, 2, "write a layout as");
  }
  expect_failure("tutti show barrier --hosts 4000000000x1", 2, "over 1024 ranks");
  expect_failure("tutti show barrier --hosts 1+129", 2, "host 1 has over 128 ranks");
  expect_failure("tutti show gather --hosts 2x2 -a packets", 1, "packets is for one host");
  expect_failure("tutti show gather -a direct", 1, "direct is for several hosts");
  expect_failure("tutti show gather --network-latency 1", 2, "requires --svg or --time");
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
  expect_failure("tutti show gather >p; tutti show p -n 4", 2, "leave out --hosts, -n and -a");
  expect_failure("tutti show gather --svg o -r 2", 1, "no root 2 among 2 ranks");
  expect_failure("tutti show gather --svg o --bandwidth nan", 2, "--bandwidth");
  expect_failure("tutti show gather --svg absent/o", 1, "cannot write \"absent/o\"");
  expect_failure("tutti show gather >/dev/full", 1, "No space left");
  expect_failure("tutti show all_reduce -a packets -b 64M --svg o", 1, "Draw fewer bytes");
}

}  // namespace
}  // namespace tutti::test
