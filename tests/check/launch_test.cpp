// The checker's other two doors: TUTTI_CHECK, and `tutti check`.

#include <filesystem>
#include <span>

#include "check/programs.hpp"
#include "cli/shell.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kRanks = 3;

void with_checks(const RankBody& body) {
  const auto prepare = [](tutti_comm_options&) { setenv("TUTTI_CHECK", "1", 1); };
  expect_ranks_pass({.size = kRanks, .prepare = prepare}, body);
}

void expect_refused(tutti_status status, const std::string& text) {
  EXPECT_EQ(status, TUTTI_ERROR_PROGRAM) << tutti_last_error();
  EXPECT_THAT(tutti_last_error(), AllOf(HasSubstr("TUTTI_CHECK refuses"), HasSubstr(text)));
}

tutti_status launch(tutti_comm* comm, const Owned& program, tutti_call call,
                    tutti_stream* stream = nullptr) {
  call.struct_size = sizeof call;
  call.program = program.get();
  return tutti_submit(comm, &call, 1, stream);
}

TEST(FirstLaunch, RefusesAFaultyCollectiveAndRunsASoundOne) {
  with_checks([](tutti_comm* comm) {
    const Owned wrong = record(all_reduce_spec(kRanks), [](Builder& p) { staged_sum(p, false); });
    const Owned right = record(all_reduce_spec(kRanks), [](Builder& p) { staged_sum(p, true); });
    int32_t value = 5;
    const tutti_call call{.dtype = TUTTI_INT32, .in = &value, .out = &value, .count = 1};
    expect_refused(launch(comm, wrong, call), "sum.cpp:2");
    EXPECT_EQ(value, 5);
    EXPECT_EQ(launch(comm, right, call), TUTTI_OK) << tutti_last_error();
    EXPECT_EQ(value, 15);

    ASSERT_EQ(tutti_comm_register_program(comm, wrong.get(), 0, 64), TUTTI_OK);
    expect_refused(tutti_all_reduce(comm, &value, &value, 1, TUTTI_INT32, TUTTI_SUM, nullptr),
                   "race");
    EXPECT_EQ(tutti_barrier(comm, nullptr), TUTTI_OK) << tutti_last_error();
  });
}

TEST(FirstLaunch, ChecksAProgramAgainstThoseBeforeIt) {
  with_checks([](tutti_comm* comm) {
    const Spec spec{.kind = TUTTI_BARRIER, .ranks = kRanks};
    const Owned writer = record(spec, [](Builder& p) { p.store(Builder::board(p.rank()), 1); });
    const Owned reader = record(spec, [](Builder& p) {
      p.agree();
      p.load(Builder::board(0));
    });
    EXPECT_EQ(launch(comm, writer, {.kind = TUTTI_BARRIER}), TUTTI_OK) << tutti_last_error();
    expect_refused(launch(comm, reader, {.kind = TUTTI_BARRIER}), "in call 1");
  });
}

TEST(FirstLaunch, LogsADoubtAndRuns) {
  with_checks([](tutti_comm* comm) {
    setenv("TUTTI_LOG", "1", 1);
    const Owned branching = record(all_reduce_spec(kRanks), [](Builder& p) {
      staged_sum(p, true);
      p.when(p.load(p.output()) == 0, [] {});
    });
    int64_t value = 2;
    testing::internal::CaptureStderr();
    const tutti_status status =
        launch(comm, branching, {.dtype = TUTTI_INT64, .in = &value, .out = &value, .count = 1});
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("undecided"));
    EXPECT_EQ(status, TUTTI_OK);
    EXPECT_EQ(value, 6);
  });
}

TEST(FirstLaunch, GathersEachRanksKernelArgumentsAndMemory) {
  with_checks([](tutti_comm* comm) {
    const int rank = tutti_comm_rank(comm);
    const Spec spec{
        .name = "pull", .kind = TUTTI_KERNEL, .ranks = kRanks, .arguments = 3, .only_rank = rank};
    const Owned wrong = record(spec, [&](Builder& p) { pull_all_gather(p, rank != 1); });
    const Owned right = record(spec, [](Builder& p) { pull_all_gather(p, true); });
    int32_t input = 10 + rank;
    void* memory = nullptr;
    ASSERT_EQ(tutti_alloc(kRanks * sizeof input, &memory), TUTTI_OK);
    const std::span output(static_cast<int32_t*>(memory), kRanks);
    const std::array<uint64_t, 3> arguments = {reinterpret_cast<uintptr_t>(&input),
                                               reinterpret_cast<uintptr_t>(memory), sizeof input};
    const tutti_call call{.kind = TUTTI_KERNEL, .count = 3, .arguments = arguments.data()};

    expect_refused(launch(comm, right, call), "not registered");
    ASSERT_EQ(tutti_register(&input, sizeof input), TUTTI_OK);
    tutti_stream* stream = nullptr;
    ASSERT_EQ(tutti_stream_create(nullptr, &stream), TUTTI_OK);
    EXPECT_EQ(launch(comm, wrong, call, stream), TUTTI_OK);
    expect_refused(tutti_stream_synchronize(stream), "rank 1 may have ended");
    EXPECT_THAT(std::vector(output.begin(), output.end()), ElementsAre(0, 0, 0));

    for (int round = 0; round < 2; ++round) EXPECT_EQ(launch(comm, right, call, stream), TUTTI_OK);
    EXPECT_EQ(tutti_barrier(comm, stream), TUTTI_OK);
    EXPECT_EQ(tutti_stream_destroy(stream), TUTTI_OK) << tutti_last_error();
    EXPECT_THAT(std::vector(output.begin(), output.end()), ElementsAre(10, 11, 12));
  });
}

TEST(FirstLaunch, SaysWhyALoneKernelFails) {
  with_checks([](tutti_comm*& comm) {
    if (tutti_comm_rank(comm) != 0) return void(tutti_comm_destroy(std::exchange(comm, nullptr)));
    const Owned idle = record({.kind = TUTTI_KERNEL, .ranks = kRanks}, [](Builder&) {});
    EXPECT_EQ(launch(comm, idle, {.kind = TUTTI_KERNEL}), TUTTI_ERROR_PEER_LOST);
    EXPECT_THAT(tutti_last_error(), HasSubstr("TUTTI_CHECK needs every rank"));
  });
}

TEST(KernelChecker, RefusesWhatItCannotUseAndGoesOn) {
  expect_ranks_pass({.size = 1}, [](tutti_comm* comm) {
    const auto refused = [](tutti_status status, const char* text) {
      EXPECT_EQ(status, TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_THAT(tutti_last_error(), HasSubstr(text));
    };
    const uint64_t beyond = program::kBoardBytes - 8, spare = 64;
    tutti_kernel_checker *checker = nullptr, *second = nullptr;
    refused(tutti_kernel_checker_create(comm, TUTTI_CHECK_NEW, &beyond, &checker), "three aligned");
    ASSERT_EQ(tutti_kernel_checker_create(comm, TUTTI_CHECK_NEW, &spare, &checker), TUTTI_OK);
    refused(tutti_kernel_checker_create(comm, TUTTI_CHECK_NEW, &spare, &second), "has a kernel");

    const Spec spec{.kind = TUTTI_KERNEL, .ranks = 1, .arguments = 1};
    const Owned collective = record({.kind = TUTTI_BARRIER, .ranks = 1}, [](Builder&) {});
    const Owned any_mask = record(spec, [](Builder& p) {
      p.set_bits({Builder::board(0), p.argument(0)});
    });
    const Owned picky = record(spec, [](Builder& p) { p.expect(p.argument(0) != 7, "not 7"); });
    size_t number = 0;
    refused(tutti_kernel_checker_add(checker, collective.get(), nullptr, &number), "no kernel");
    refused(tutti_kernel_checker_add(checker, any_mask.get(), nullptr, &number), "constant mask");
    ASSERT_EQ(tutti_kernel_checker_add(checker, picky.get(), nullptr, &number), TUTTI_OK);
    const uint64_t six = 6, seven = 7;
    refused(tutti_kernel_checker_run(checker, number + 1, &six, &six), "no kernel");
    EXPECT_EQ(tutti_kernel_checker_run(checker, number, &six, &six), TUTTI_OK);
    EXPECT_EQ(tutti_kernel_checker_run(checker, number, &seven, &seven), TUTTI_ERROR_PROGRAM);
    EXPECT_EQ(tutti_kernel_checker_destroy(checker), TUTTI_OK);
  });
}

TEST(CheckCommand, GivesItsVerdictAsTheExitStatus) {
  const std::string path = testing::TempDir() + "check_" + std::to_string(getpid()) + ".tutti";
  const auto check = [&](const Owned& program, const std::string& flags, int status,
                         const std::string& text) {
    ASSERT_EQ(tutti_program_save(program.get(), path.c_str()), TUTTI_OK);
    expect_failure("tutti check " + path + " " + flags, status, text);
  };
  const Owned right = record(all_reduce_spec(2), [](Builder& p) { staged_sum(p, true); });
  check(right, "--bytes 1KiB --dtype int8 --in-place", 0, "1024 bytes of int8, in place");
  check(right, "--bytes 6", 1, "no whole number");
  check(right, "--dtype float7", 2, "float7");
  check(record(all_reduce_spec(2), [](Builder& p) { staged_sum(p, false); }), "", 1, "sum.cpp:2");

  const Owned kernel = record({.kind = TUTTI_KERNEL, .ranks = 2, .arguments = 3},
                              [](Builder& p) { pull_all_gather(p, true); });
  const std::string arguments = "--arguments 0x1000,0x2000,64 ";
  check(kernel, arguments + "--memory 0x1000:64 --memory 0x2000:128", 0, "passes");
  check(kernel, arguments + "--memory 0x1000:64", 3, "undecided");
  check(kernel, arguments + "--computes all_gather --input 0x1000 --output 0x2000 --bytes 64", 0,
        "all_gather");
  std::filesystem::remove(path);

  expect_failure("tutti check", 2, "--all");
  expect_failure("tutti check nowhere", 1, "nowhere");
  expect_failure("tutti check --all -n 1,3", 0, "Checked at 1, 3 ranks");
  expect_failure("tutti check --all --hosts 2+1 --hosts 0,1,0", 0, "Checked on hosts 2+1 0,1,0");
  expect_failure("tutti check --all --hosts 2x", 2, "write a layout as");
}

}  // namespace
}  // namespace tutti::test
