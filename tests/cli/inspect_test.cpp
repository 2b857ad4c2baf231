#include <sys/mman.h>
#include <sys/stat.h>
#include <tutti/recovery.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "base/error.hpp"
#include "cli/scene.hpp"
#include "inspect/processes.hpp"
#include "inspect/survey.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

void sum_so_often(tutti_comm* comm, int calls) {
  Ints data(4);
  for (int i = 0; i < calls; ++i) ASSERT_OK(submit(comm, sum_call(data)));
}

// All but the last rank go on to wait in all_reduce #12.
void last_rank_stays_away(tutti_comm* comm) {
  sum_so_often(comm, 11);
  if (tutti_comm_rank(comm) + 1 != tutti_comm_size(comm)) sum_so_often(comm, 1);
}

std::string segment_path_of(int pid) {
  for (const cli::RankProcess& process : cli::find_rank_processes()) {
    if (process.pid == pid) return process.segments.begin()->second;
  }
  throw std::runtime_error("the process has no segment");
}

std::string content_of_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

TEST(Inspect, NamesTheCallTheRanksThatWaitAndTheOneThatIsStopped) {
  Scene::play({.size = 4}, last_rank_stays_away, [](const Scene& scene) {
    scene.await_verdict(
        "ranks 0-2 wait in all_reduce #12 for rank 3, which has made no call since all_reduce #11");
    scene.signal(3, SIGSTOP);
    const json view =
        scene.await_verdict("ranks 0-2 wait in all_reduce #12 for rank 3, which is stopped");
    EXPECT_EQ(view["name"], "grads");
    for (int rank = 0; rank < 4; ++rank) {
      const json& seen = view["ranks"][rank];
      EXPECT_EQ(seen["pid"], scene.pid(rank));
      EXPECT_EQ(seen["calls"], rank == 3 ? 11 : 12);
      EXPECT_EQ(seen["bytes"], rank == 3 ? 11 * 16 : 12 * 16);
      ASSERT_EQ(seen["open_calls"].size(), rank == 3 ? 0U : 1U);
    }
    const json call = view["ranks"][1]["open_calls"][0];
    EXPECT_EQ(call["text"], "all_reduce #12 (4 int32, sum)");
    EXPECT_EQ(call["waits_for"], json::array({3}));
    EXPECT_GE(call["seconds"], 0.5);
    scene.await([&](const json& later) {
      return later["ranks"][1]["open_calls"][0]["seconds"] > call["seconds"];
    });

    const Outcome all = shell("tutti inspect");
    EXPECT_THAT(all.output, HasSubstr("Communicator \"grads\": ranks 0-2 wait in all_reduce #12"));
    EXPECT_THAT(all.output, ContainsRegex(std::to_string(scene.pid(2)) +
                                          " +running +12 +192 B +all_reduce #12 .*s +rank 3\n"));
  });
}

TEST(Inspect, ShowsHowEachRankStages) {
  const auto body = [](tutti_comm* comm) {
    Ints data(10'000);
    ASSERT_OK(submit(comm, sum_call(data)));
  };
  const auto force = [] { setenv("TUTTI_STAGING", "streaming", 1); };
  Scene::play({.size = 2, .prepare = force}, body, [](const Scene& scene) {
    scene.await([](const json& view) {
      return view["ranks"][0]["staging"] == "streaming" &&
             view["ranks"][1]["staging"] == "streaming";
    });
    EXPECT_THAT(scene.inspect().output, HasSubstr("Staging: streaming on ranks 0, 1."));
  });
}

TEST(Inspect, WorksWhenTheLeaderOrEveryRankIsStopped) {
  Scene::play({.size = 3}, last_rank_stays_away, [](const Scene& scene) {
    scene.await([](const json& view) {
      return view["verdict"].get<std::string>().starts_with("ranks 0, 1 wait");
    });
    scene.signal(0, SIGSTOP);
    scene.await_verdict(
        "rank 1 waits in all_reduce #12 for rank 0, which is stopped, and rank 2, which has made "
        "no call since all_reduce #11");
    for (const int rank : {1, 2}) scene.signal(rank, SIGSTOP);
    const json view = scene.await_verdict("ranks 0-2 are stopped");
    EXPECT_EQ(view["ranks"][0]["open_calls"][0]["waits_for"], json::array({1, 2}));
  });
}

TEST(Inspect, ShowsSendsAndReceivesThatWait) {
  const auto body = [](tutti_comm* comm) {
    Ints data(100'000);
    const int rank = tutti_comm_rank(comm);
    if (rank == 0) submit(comm, send_call(data, 2, 7));
    if (rank == 1) submit(comm, recv_call(data, 0, 9));
    if (rank == 3) start(comm, recv_call(data, TUTTI_ANY_SOURCE, TUTTI_ANY_TAG));
    for (;;) pause();
  };
  for (const int per_host : {4, 1}) {
    Scene::play({.size = 4, .ranks_per_host = per_host}, body, [](const Scene& scene) {
      scene.await_verdict(
          "rank 0 waits in send for rank 2, which has made no call yet; rank 1 waits in recv for "
          "rank 0");
      const json ranks = scene.await(
          [](const json& view) { return !view["ranks"][3]["open_calls"].empty(); })["ranks"];
      EXPECT_EQ(ranks[0]["open_calls"][0]["text"], "send (100000 int32, to 2)");
      EXPECT_EQ(ranks[1]["open_calls"][0]["tag"], 9);
      EXPECT_EQ(ranks[3]["open_calls"][0]["mode"], "posted");
    });
  }
}

TEST(Inspect, SeesRanksThatWaitForEachOther) {
  const auto body = [](tutti_comm* comm) {
    Ints data(1);
    submit(comm, tutti_comm_rank(comm) == 0 ? barrier_call() : recv_call(data, 0, 0));
  };
  Scene::play({}, body, [](const Scene& scene) {
    scene.await_verdict(
        "ranks wait for each other: rank 0 waits in barrier #1 for rank 1; rank 1 waits in recv "
        "for rank 0");
  });
}

TEST(Inspect, FollowsARankIntoAnotherCommunicator) {
  const auto body = [](tutti_comm* comm) {
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_split(comm, 0, 0, &child));
    tutti_barrier(tutti_comm_rank(comm) == 0 ? comm : child, nullptr);
  };
  Scene::play({}, body, [](const Scene& scene) {
    scene.await_verdict(
        "rank 0 waits in barrier #2 for rank 1, which waits in barrier #1 on \"grads\"");
    const json jobs = json::parse(scene.inspect("--json").output)["jobs"];
    ASSERT_EQ(jobs.size(), 1U);
    EXPECT_EQ(jobs[0]["communicators"].size(), 2U);
  });
}

TEST(Inspect, TellsOfADeathAndOfTheFailureThatFollows) {
  const Latch go_on(1);
  const auto body = [&](tutti_comm*& comm) {
    if (tutti_comm_rank(comm) == 2) EXPECT_OK(tutti_comm_destroy(std::exchange(comm, nullptr)));
    go_on.wait();
    if (comm != nullptr) EXPECT_ERROR(tutti_barrier(comm, nullptr), TUTTI_ERROR_PEER_LOST);
  };
  Scene::play({.size = 3}, body, [&](const Scene& scene) {
    scene.signal(1, SIGKILL);
    scene.await_verdict("rank 1 has exited or died; rank 2 has destroyed the communicator");
    go_on.count_down();
    scene.await([](const json& view) {
      return view["verdict"].get<std::string>().starts_with("failed: rank 1 died");
    });
  });
}

TEST(Inspect, NamesTheRankThatHoldsUpAShrink) {
  for (const int per_host : {3, 1}) {
    for (const unsigned flags : {0U, TUTTI_SHRINK_ABORT}) {
      const auto body = [&](tutti_comm* comm) {
        const int rank = tutti_comm_rank(comm);
        const tutti_shrink_options options{.struct_size = sizeof options,
                                           .flags = rank == 0 ? flags : 0};
        tutti_comm* child = nullptr;
        if (rank != 1) EXPECT_OK(tutti_comm_shrink(comm, &options, &child));
      };
      Scene::play({.size = 3, .ranks_per_host = per_host}, body, [&](const Scene& scene) {
        const std::string failure =
            "; it has failed: rank 0 aborted the communicator, in order to shrink it.";
        const json view =
            scene.await_verdict("ranks 0, 2 wait in shrink for rank 1, which has made no call yet" +
                                (flags != 0 ? failure : ""));
        EXPECT_EQ(view["ranks"][2]["open_calls"][0]["kind"], "shrink");
        EXPECT_THAT(scene.inspect().output, ContainsRegex("0 B +shrink +[0-9. ms]+rank 1\n"));

        scene.signal(1, SIGKILL);
        scene.await([](const json& parent) { return parent["ranks"][0]["open_calls"].empty(); });
      });
    }
  }
}

TEST(Inspect, SaysThatAProcessIsNoRank) {
  EXPECT_THAT(shell("tutti inspect " + std::to_string(getpid())).output,
              HasSubstr("Give the PID of a rank"));
}

TEST(Inspect, CoversRemoteRanksAndSaysWhenItCannotLearnOfThem) {
  Scene::play({.size = 6, .ranks_per_host = 2}, last_rank_stays_away, [](const Scene& scene) {
    const json view = scene.await_verdict(
        "ranks 0-4 wait in all_reduce #12 for rank 5, which has made no call since all_reduce #11");
    const json& remote = view["ranks"][3];
    EXPECT_EQ(remote["remote"], true);
    EXPECT_EQ(remote["host"], 1);
    EXPECT_EQ(remote["calls"], 12);
    EXPECT_EQ(remote["bytes"], 12 * 16);
    EXPECT_GE(remote["open_calls"][0]["seconds"], 0.5);
    EXPECT_EQ(remote["open_calls"][0]["waits_for"], json::array({5}));

    scene.signal(5, SIGSTOP);
    scene.await_verdict(
        "ranks 0-4 wait in all_reduce #12 for rank 5, which is silent (stopped, or cut off from "
        "this host)");
    // Its host is on this machine after all, so its own segment tells more.
    EXPECT_THAT(scene.inspect(std::to_string(scene.pid(5))).output,
                HasSubstr("for rank 5, which is stopped"));

    for (const int rank : {0, 1}) scene.signal(rank, SIGSTOP);
    const json blind =
        scene.await_verdict("ranks 0, 1 are stopped; ranks 2-5 are out of this host's sight");
    EXPECT_EQ(blind["ranks"][3]["open_calls"][0]["sequence"], 12);
    EXPECT_GT(blind["ranks"][3]["news_age_seconds"], 1);

    for (const int rank : {0, 1, 5}) scene.signal(rank, SIGCONT);
    scene.await_verdict(view["verdict"]);
  });
}

TEST(Inspect, NeitherWritesToTheJobNorWakesIt) {
  const Latch idle(2);
  const auto body = [&](tutti_comm* comm) {
    sum_so_often(comm, 3);
    idle.count_down();
  };
  Scene::play({}, body, [&](const Scene& scene) {
    idle.wait();
    const std::string segment = segment_path_of(scene.pid(0));
    const auto footprint = [&] {
      struct stat file {};
      EXPECT_EQ(stat(segment.c_str(), &file), 0);
      std::string all = content_of_file(segment) + std::to_string(file.st_blocks);
      for (const int rank : {0, 1}) {
        const std::string path = "/proc/" + std::to_string(scene.pid(rank)) + "/status";
        while (content_of_file(path).find("S (sleeping)") == std::string::npos) sched_yield();
        const std::string status = content_of_file(path);
        all += status.substr(status.find("voluntary_ctxt_switches"));
      }
      return all;
    };
    const std::string before = footprint();
    ASSERT_GT(before.size(), size_t{1} << 20);
    scene.await_verdict("no call is held up");
    EXPECT_TRUE(footprint() == before);
  });
}

TEST(Inspect, WatchesABusyJobThatStaysRight) {
  const auto body = [](tutti_comm* comm) {
    for (int32_t round = 0;; ++round) {
      Ints data(3, round);
      if (submit(comm, sum_call(data)) != TUTTI_OK) return;
      ASSERT_EQ(data, Ints(3, 2 * round));
    }
  };
  Scene::play({}, body, [](const Scene& scene) {
    const Outcome outcome = shell("tutti inspect --watch --interval 0.1 --json " +
                                  std::to_string(scene.pid(0)) + " | head -n 4");
    std::vector<json> views;
    std::istringstream lines(outcome.output);
    for (std::string line; views.size() < 4 && std::getline(lines, line);) {
      views.push_back(json::parse(line)["jobs"][0]["communicators"][0]);
    }
    ASSERT_EQ(views.size(), 4U);
    EXPECT_LT(views[0]["ranks"][1]["calls"], views[3]["ranks"][1]["calls"]);
    EXPECT_TRUE(views[3]["failure"].is_null());
  });
}

TEST(Inspect, KeepsUsersTextAsText) {
  const auto body = [](tutti_comm* comm) { tutti_comm_abort(comm, kAwkwardName.c_str()); };
  Scene::play({.size = 1, .name = kAwkwardName}, body, [](const Scene& scene) {
    const json view = scene.await([](const json& seen) { return !seen["failure"].is_null(); });
    EXPECT_EQ(view["name"], kAwkwardNameMended);
    EXPECT_THAT(view["failure"].get<std::string>(), HasSubstr(kAwkwardNameMended));
    EXPECT_THAT(scene.inspect().output,
                AllOf(HasSubstr(R"(Communicator "a\"b\\c\n\x1b[2J\)"), HasSubstr("\xc3\xa9"),
                      Not(HasSubstr("\x1b")), Not(HasSubstr("\x9b")), Not(HasSubstr("\xff"))));
  });
}

TEST(Inspect, RefusesOtherUsers) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can be two users";
  // In this process, since the other user may be unable to reach the built program.
  const auto sees = [](int pid) {
    const std::vector<cli::JobView> jobs = cli::survey_jobs({}).jobs;
    return std::ranges::any_of(
        jobs, [&](const cli::JobView& job) { return std::ranges::count(job.pids, pid) != 0; });
  };
  const auto nothing = [](tutti_comm*) {};
  Scene::play({.prepare = become_nobody}, nothing, [&](const Scene& scene) {
    EXPECT_FALSE(sees(scene.pid(0)));
    const Outcome outcome = scene.inspect();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.output,
                AllOf(HasSubstr("belongs to another user"), Not(HasSubstr("grads"))));
    become_nobody();
    EXPECT_TRUE(sees(scene.pid(0)));
  });
  Scene::play({}, nothing, [&](const Scene& scene) {
    EXPECT_TRUE(sees(scene.pid(0)));
    expect_all_passed(run_forked(1, [&](int) {
      become_nobody();
      EXPECT_FALSE(sees(scene.pid(0)));
      EXPECT_THROW(cli::survey_jobs({scene.pid(0)}), Error);
    }));
  });
}

TEST(Inspect, TakesASegmentOfAnyBytesOrVersion) {
  Scene::play({.size = 3, .ranks_per_host = 2}, last_rank_stays_away, [](const Scene& scene) {
    scene.await([](const json& view) { return view["ranks"][2]["calls"] == 11; });
    const std::string sound = content_of_file(segment_path_of(scene.pid(0)));
    const Descriptor copy(memfd_create("tutti-window", MFD_CLOEXEC), "make a segment");
    const auto put = [&](uint64_t at, std::string_view bytes) {
      ASSERT_EQ(pwrite(copy.get(), bytes.data(), bytes.size(), at), std::ssize(bytes));
    };
    const auto survey = [] {
      const cli::Survey found = cli::survey_jobs({getpid()});
      EXPECT_TRUE(json::accept(cli::survey_as_json(found)));
      return cli::survey_as_text(found);
    };
    EXPECT_THAT(survey(), HasSubstr("No job"));
    put(0, sound.substr(0, 4096));
    EXPECT_THAT(survey(), HasSubstr("damaged"));
    put(0, sound);
    EXPECT_THAT(survey(), HasSubstr("grads"));
    put(offsetof(SegmentHeader, facts), "\x7f");
    EXPECT_THAT(survey(), HasSubstr("another version"));
    put(0, sound.substr(0, 4096));

    SegmentHeader::Facts facts{};
    std::memcpy(&facts, sound.data() + offsetof(SegmentHeader, facts), sizeof facts);
    const std::array<std::pair<uint64_t, size_t>, 3> parts = {
        {{16, 8},
         {facts.recorder_state_at, sizeof(RecorderState) / 8},
         {facts.gossip_at, 3 * sizeof(Published<GossipEntry>) / 8}}};
    std::mt19937 random(1);
    for (int round = 0; round < 30; ++round) {
      const auto [start, words] = parts[round % parts.size()];
      for (size_t word = 0; word < words; ++word) {
        const uint64_t noise = uint64_t{random()} << random() % 33 >> random() % 32;
        if (random() % 3 == 0) put(start + 8 * word, {reinterpret_cast<const char*>(&noise), 8});
      }
      EXPECT_THAT(survey(), Not(HasSubstr("\x1b")));
      put(start, std::string_view(sound).substr(start, 8 * words));
    }
  });
}

TEST(Inspect, RefusesABadCommandLine) {
  expect_failure("tutti inspect 2147483647", 1, "there is no process");
  expect_failure("tutti inspect --interval 1", 2, "--watch");
  expect_failure("tutti inspect --watch --interval nan", 2, "--interval");
}

}  // namespace
}  // namespace tutti::test
