// `tutti bench` and `tutti info`.
#include <nlohmann/json.hpp>

#include "base/settings.hpp"
#include "bench/pattern.hpp"
#include "cli/shell.hpp"
#include "kernels/reduce.hpp"

namespace tutti::test {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::HasSubstr;

json json_of(const std::string& command) {
  const Outcome run = shell(command + " --json 2>errors || { cat errors; exit 1; }");
  EXPECT_EQ(run.status, 0) << command << "\n" << run.output;
  return json::parse(run.output);
}

TEST(Bench, VerifiesEveryCollective) {
  for (const auto& [name, kind] : bench::patterns_by_name()) {
    const json report = json_of("tutti bench " + name + " -n 3 -i 2 -b 12 -e 1M -f 32");
    EXPECT_EQ(report["collective"], name);
    EXPECT_EQ(report["wrong"], 0) << name;
    EXPECT_EQ(report["results"].size(), kind == TUTTI_BARRIER ? 1 : 4) << name;
  }
}

TEST(Bench, TakesTypeOperationRootAlgorithmAndSharedBuffers) {
  const json report = json_of(
      "tutti bench reduce -n 2 -d bfloat16 -o average -r 1 -a zero_copy --shared -b 64K -e 64K -i "
      "2");
  EXPECT_EQ(report["dtype"], "bfloat16");
  EXPECT_EQ(report["op"], "average");
  EXPECT_EQ(report["root"], 1);
  EXPECT_EQ(report["algorithm"], "zero_copy");
  EXPECT_EQ(report["results"][0]["count"], 32768);
  EXPECT_EQ(report["wrong"], 0);
}

TEST(Bench, JoinsTheJobThatStartedItAndDerivesBusBandwidth) {
  const json report = json_of("tutti run -n 4 -- tutti bench -b 4K -e 4K");
  EXPECT_EQ(report["ranks"], 4);
  const json& figures = report["results"][0]["in_place"];
  const double algbw = 4096 / figures["time_us"].get<double>() / 1e3;
  EXPECT_DOUBLE_EQ(figures["algbw_gb_s"].get<double>(), algbw);
  EXPECT_DOUBLE_EQ(figures["busbw_gb_s"].get<double>(), 1.5 * algbw);
}

TEST(Bench, PrintsATableOrProgress) {
  const std::string command = "tutti bench all_gather -n 2 -b 1K -e 2K -i 1";
  const std::string table = shell(command).output;
  EXPECT_THAT(table, ContainsRegex("size +count +type +redop +root +time +algbw +busbw +#wrong"));
  EXPECT_THAT(table, ContainsRegex("\n +2048 +256 +float32 +none +-1( +[0-9.]+){8}\n"));
  EXPECT_THAT(table, HasSubstr("0 OK"));
  EXPECT_EQ(shell(command + " --json >/dev/null").output,
            "size 1 of 2: 1024 bytes\nsize 2 of 2: 2048 bytes\n");
}

TEST(Bench, RefusesWhatCannotRun) {
  expect_failure("tutti bench all_sum", 2, "all_reduce");
  expect_failure("tutti bench -d float", 2, "float32");
  expect_failure("tutti bench -b 0", 2, "--min-bytes");
  expect_failure("tutti bench -n 2 -o xor", 1, "float32 has no operation \"xor\"");
  expect_failure("tutti bench reduce -n 2 -r 2", 1, "the ranks are 0 to 1");
  expect_failure("tutti bench -n 2 -b 2K -e 1K", 1, "is above --max-bytes");
  expect_failure("tutti bench -n 2 -e 200T", 1, "Lower --max-bytes");
  expect_failure("tutti bench -n 2 -a ring", 2, "ring");
}

TEST(Pattern, AgreesWithTheKernelsAndCountsWrongElements) {
  constexpr size_t kCount = 1500;
  for (size_t type = 0; type < kDtypes.size(); ++type) {
    for (size_t operation = 0; operation < kOpNames.size(); ++operation) {
      const auto dtype = static_cast<tutti_dtype>(type);
      const auto op = static_cast<tutti_op>(operation);
      const ReduceKernel kernel = find_reduce_kernel(dtype, op);
      if (kernel == nullptr) continue;
      for (const int ranks : {1, 3, 127}) {
        SCOPED_TRACE(testing::Message() << name_of(dtype) << " " << name_of(op) << " " << ranks);
        const bench::Pattern pattern(TUTTI_ALL_REDUCE, dtype, op, ranks);
        const size_t bytes = kCount * kDtypes[type].size;
        std::vector<std::byte> data((ranks + 1) * bytes);
        std::vector<const std::byte*> inputs(ranks);
        for (int rank = 0; rank < ranks; ++rank) {
          pattern.fill(&data[rank * bytes], kCount, rank);
          inputs[rank] = &data[rank * bytes];
        }
        std::byte* out = &data[ranks * bytes];
        const std::vector<double> scales(ranks, bench::kScale);
        kernel({&out, 1, inputs.data(), inputs.size(), bytes, scales.data()});

        const bench::Segment all{0, kCount, bench::Segment::kReduction, 0};
        EXPECT_EQ(pattern.count_wrong(out, all), 0);
        out[0] ^= std::byte{1};
        out[bytes - 1] ^= std::byte{1};
        EXPECT_EQ(pattern.count_wrong(out, all), 2);
      }
    }
  }
}

TEST(Info, ShowsTargetTransportsAndEverySetting) {
  const json info = json_of("TUTTI_TIMEOUT=7 tutti info");
  EXPECT_EQ(info["simd"]["target"], simd_targets().front());
  const std::vector<std::string> transports = info["transports"];
  EXPECT_THAT(transports, testing::IsSupersetOf({"shm", "tcp"}));
  EXPECT_GE(info["topology"]["numa_nodes"][0]["cores"], 1);
  EXPECT_EQ(info["settings"].size(), describe_settings().size());

  const std::string text = shell("TUTTI_TIMEOUT=7 tutti info").output;
  EXPECT_THAT(text, HasSubstr("TUTTI_TIMEOUT=7  (default: "));
  for (const SettingInfo& setting : describe_settings())
    EXPECT_THAT(text, HasSubstr(setting.meaning));
}

TEST(Info, GroupsCoresByNumaNode) {
  const json info = json_of("HWLOC_SYNTHETIC='node:2 core:2 pu:2' tutti info -n 2");
  EXPECT_EQ(info["topology"]["numa_nodes"].size(), 2);
  EXPECT_EQ(info["placement"][1], json::parse(R"({"cpus": [4, 5, 6, 7], "threads": 2})"));
}

TEST(Commands, FailIfTheirOutputCannotBeWritten) {
  for (const std::string command : {"info", "info --json", "check --all -n 1", "bench -e 8 -i 1"})
    expect_failure("tutti " + command + " >/dev/full", 1, "No space left");
}

TEST(Commands, SpellTheSameFlagsAlike) {
  const Outcome outcome = shell(
      "tutti show reduce -n 2 -a one_shot >r.tutti && tutti show r.tutti -t -b 1K -r 1 && "
      "tutti check r.tutti -b 1K -r 1 -d int16 --op max && "
      "tutti bench reduce -n 2 --no-bind -b 1K -e 1K -r 1 -d int16 --op max -i 1");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  EXPECT_THAT(outcome.output, HasSubstr("1024 bytes of int16"));
}

TEST(Info, FailsOnABadSetting) {
  expect_failure("TUTTI_TIMEOUT=soon tutti info >/dev/null", 1, "TUTTI_TIMEOUT");
}

}  // namespace
}  // namespace tutti::test
