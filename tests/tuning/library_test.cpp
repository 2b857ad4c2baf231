// Communicators that have a tuning table.

#include <cmath>
#include <random>

#include "api/boundary.hpp"
#include "bench/case.hpp"
#include "engine/recorded.hpp"
#include "support/trial.hpp"
#include "tuning/tables.hpp"

namespace tutti::test {
namespace {

// Whatever the cores of this machine.
std::string for_one_host(int ranks, const std::string& row) {
  return table_text(fmt::format("1 {0} enough {1}\n1 {0} too_few {1}", ranks, row));
}

std::string algorithm_used(tutti_comm* comm) { return history(comm).back().algorithm; }

TEST(TunedLibrary, LoadsTheTableAndHandsItToChildren) {
  const TableFile file("loaded", for_one_host(2, "all_reduce ordinary 0 400 two_shot 8K"));
  const auto name_table = [&](tutti_comm_options&) { setenv("TUTTI_TUNING", file.path(), 1); };
  expect_ranks_pass({.prepare = name_table}, [&](tutti_comm* comm) {
    EXPECT_TRUE(gives_right_result(comm, {.count = 100}));
    EXPECT_EQ(algorithm_used(comm), "two_shot");
    EXPECT_TRUE(gives_right_result(comm, {.count = 101}));
    EXPECT_EQ(algorithm_used(comm), "packets");

    unlink(file.path());
    tutti_comm* child = nullptr;
    ASSERT_OK(tutti_comm_split(comm, 0, 0, &child));
    EXPECT_TRUE(gives_right_result(child, {.count = 100}));
    EXPECT_EQ(algorithm_used(child), "two_shot");
    EXPECT_OK(tutti_comm_destroy(child));
  });
}

// Each of three ranks sets TUTTI_TUNING to its own path.
void join_with_tables(const std::array<const char*, 3>& paths, bool apart,
                      const std::function<void(tutti_status)>& judge) {
  const tutti_unique_id id = new_id();
  expect_all_passed(run_forked(3, [&](int rank) {
    setenv("TUTTI_TUNING", paths[rank], 1);
    tutti_comm_options options = options_for(id, rank, 3);
    if (apart) alternate_hosts(options);
    tutti_comm* comm = nullptr;
    judge(tutti_comm_init_with(&options, &comm));
    EXPECT_OK(tutti_comm_destroy(comm));
  }));
}

TEST(TunedLibrary, RanksWithDifferentTablesAreToldWhichAtSetUp) {
  const std::string text = for_one_host(3, "reduce ordinary 0 1K one_shot 8K");
  const TableFile usual("usual", text);
  const TableFile copy("copy", text + "# as the usual one\n");
  const TableFile other("other", for_one_host(3, "reduce ordinary 0 1K one_shot 16K"));
  for (const bool apart : {false, true}) {
    join_with_tables({usual.path(), copy.path(), usual.path()}, apart,
                     [](tutti_status status) { EXPECT_OK(status); });
    join_with_tables({other.path(), usual.path(), copy.path()}, apart, [&](tutti_status status) {
      EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH,
                   {"set-up", "tuning tables differ", "ranks 1, 2 have \"", "-usual\" (2 rows",
                    "rank 0 has \"", "-other\"", "TUTTI_TUNING"},
                   0);
    });
    join_with_tables({usual.path(), usual.path(), ""}, apart, [&](tutti_status status) {
      EXPECT_ERROR(status, TUTTI_ERROR_MISMATCH, {"rank 2 has none"}, 2);
    });
  }
}

TEST(TunedLibrary, ATableThatOneRankCannotReadFailsAllWithTheCause) {
  const TableFile broken("broken", table_text("1 3 enough reduce ordinary 0 1K one_shot 7K"));
  join_with_tables({"", broken.path(), ""}, false, [](tutti_status status) {
    EXPECT_ERROR(status, TUTTI_ERROR_INVALID_ARGUMENT, {"rank 1", "TUTTI_TUNING", "-broken:3:"});
  });
  join_with_tables({"/no/such/table", "", ""}, true, [](tutti_status status) {
    EXPECT_ERROR(status, TUTTI_ERROR_SYSTEM, {"TUTTI_TUNING", "/no/such/table"});
  });
}

// Their sum rounds otherwise in another order.
void fill_with_scattered_floats(std::byte* data, size_t count, int rank) {
  std::minstd_rand random(rank + 1);
  std::vector<float> period(1021);
  for (float& value : period) value = std::ldexp(random() / 3.0F, -(random() % 16));
  for (size_t at = 0; at < count; at += period.size())
    std::memcpy(data + at * sizeof(float), period.data(),
                std::min(period.size(), count - at) * sizeof(float));
}

void expect_same_bits_by_every_choice(tutti_comm* comm, const CallClass& calls) {
  Communicator& communicator = *comm->communicator;
  const bench::Workload workload(calls.kind, 150'001, communicator.rank(), communicator.size());
  const size_t bytes = workload.total * sizeof(float);
  const bench::Buffer in = bench::allocate(bytes, calls.buffers == Buffers::shared);
  const bench::Buffer out = bench::allocate(bytes, calls.buffers == Buffers::shared);
  fill_with_scattered_floats(in.get(), workload.in_count, communicator.rank());
  const auto result_by = [&](const Tuning& table) {
    communicator.tune(table);
    std::memset(out.get(), 0, bytes);
    EXPECT_OK(submit(comm, bench::calls_of(workload, TUTTI_FLOAT32, in.get(), out.get())[0]));
    return std::string(reinterpret_cast<const char*>(out.get()), bytes);
  };
  const std::string untuned = result_by({});
  for (const Choice choice : tunable_choices(calls)) {
    if (!communicator.selection().fits(choice)) continue;
    SCOPED_TRACE(fmt::format("{} by {}", name_of(calls.kind), spell(choice)));
    Tuning table;
    table.set({calls, 0, UINT64_MAX, choice});
    EXPECT_TRUE(result_by(table) == untuned);
    EXPECT_EQ(algorithm_used(comm),
              choice == kStaged
                  ? name_of(communicator.selection()
                                .untuned(calls.kind, workload.count * sizeof(float), {})
                                .algorithm)
                  : name_of(choice.algorithm));
  }
}

TEST(TunedLibrary, GivesTheSameBitsWhateverATableChooses) {
  const auto three_hosts = [](tutti_comm_options& options) {
    options.host = std::array{"a", "b", "a", "c"}[options.rank];
  };
  for (const Job& job : {Job{.size = 3}, Job{.size = 4, .prepare = three_hosts}}) {
    expect_ranks_pass(job, [](tutti_comm* comm) {
      for (const tutti_call_kind kind : test::kCollectives) {
        for (const Buffers buffers : {Buffers::ordinary, Buffers::shared}) {
          const CallClass calls{comm->communicator->selection().group(), kind, buffers};
          if (!tunable_choices(calls).empty()) expect_same_bits_by_every_choice(comm, calls);
        }
      }
    });
  }
}

TEST(TunedLibrary, LeavesTheSlotsOfUsersProgramsAlone) {
  for (const Job& job : {Job{}, Job{.prepare = alternate_hosts}}) {
    expect_ranks_pass(job, [](tutti_comm* comm) {
      const Recorded program = recorded({.name = "its slot", .ranks = 2}, [](program::Builder& p) {
        p.store(p.output(), p.slot_bytes());
      });
      const auto slot_bytes = [&] {
        Ints data(100'000);
        tutti_call call = sum_call(data);
        call.program = program.get();
        EXPECT_OK(submit(comm, call));
        return data[0];
      };
      const int32_t untuned = slot_bytes();
      const CallClass calls{comm->communicator->selection().group(), TUTTI_ALL_REDUCE};
      const Algorithm algorithm = calls.group.hosts == 1 ? Algorithm::one_shot : Algorithm::direct;
      Tuning table;
      table.set({calls, 0, UINT64_MAX, {algorithm, 64 * kKiB}});
      comm->communicator->tune(table);
      EXPECT_NE(untuned, 64 * kKiB);
      EXPECT_EQ(slot_bytes(), untuned);
    });
  }
}

}  // namespace
}  // namespace tutti::test
