#include "program/text.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <numeric>
#include <random>
#include <set>

#include "algorithms/catalog.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "support/ranks.hpp"

namespace tutti::program {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::StartsWith;

// Later versions must read it, so it never changes.
std::string sample() { return read_file(TUTTI_TESTS_DIR "/program/version1.tutti", kMiB); }

const std::string kHeader = "tutti_program 1\nname t\nkind all_reduce\nranks 1\n";

// `body` starts on line 6.
std::string one_rank(const std::string& body) {
  return kHeader + "rank 0\n" + body + "\nhalt\nend\n";
}

std::string refusal(std::string_view text, tutti_status status = TUTTI_ERROR_INVALID_ARGUMENT) {
  try {
    from_text(text, "f");
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  return "accepted";
}

// Compares what two parts do, however their registers are numbered, and without the writer's help.
void expect_alike(const Part& left, const Part& right, size_t arguments) {
  const std::map<Register, uint64_t> left_constants(left.constants.begin(), left.constants.end());
  const std::map<Register, uint64_t> right_constants(right.constants.begin(),
                                                     right.constants.end());
  std::map<Register, Register> forth;
  std::map<Register, Register> back;
  const auto same = [&](Register l, Register r) {
    if (l < arguments || r < arguments) return l == r;
    if (left_constants.contains(l) != right_constants.contains(r)) return false;
    if (left_constants.contains(l)) return left_constants.at(l) == right_constants.at(r);
    return forth.try_emplace(l, r).first->second == r && back.try_emplace(r, l).first->second == l;
  };
  ASSERT_EQ(left.code.size(), right.code.size());
  EXPECT_EQ(left.scratch_bytes, right.scratch_bytes);
  EXPECT_EQ(left.flag_words, right.flag_words);
  for (size_t pc = 0; pc < left.code.size(); ++pc) {
    const Instruction& l = left.code[pc];
    const Instruction& r = right.code[pc];
    ASSERT_EQ(std::tie(l.opcode, l.selector, l.outputs, l.types),
              std::tie(r.opcode, r.selector, r.outputs, r.types))
        << pc;
    ASSERT_EQ(left.source_of(pc), right.source_of(pc));
    ASSERT_TRUE((l.opcode == Opcode::reduce ? l.b == r.b : same(l.b, r.b)) && same(l.c, r.c)) << pc;
    size_t places = (l.opcode >= Opcode::copy && l.opcode <= Opcode::set_bits) ||
                    l.opcode == Opcode::wait_bits || l.opcode == Opcode::send ||
                    l.opcode == Opcode::receive;
    if (is_transfer(l.opcode)) places = l.opcode == Opcode::reduce ? l.outputs + l.b : 2;
    for (size_t n = 0; n < places; ++n) {
      const Operand& a = left.operands[l.a + n];
      const Operand& b = right.operands[r.a + n];
      ASSERT_TRUE(a.space == b.space && same(a.rank, b.rank) && same(a.offset, b.offset)) << pc;
    }
    if (l.opcode == Opcode::fault) {
      ASSERT_EQ(left.texts[l.a], right.texts[r.a]);
    } else if (places == 0) {
      ASSERT_TRUE(l.opcode <= Opcode::lookup ? same(l.a, r.a) : l.a == r.a) << pc;
    }
  }
}

void expect_round_trip(const Program& program) {
  const std::string text = to_text(program);
  const auto loaded = from_text(text);
  const auto fields = [](const Spec& s) {
    return std::tie(s.name, s.kind, s.ranks, s.maps_buffers, s.own_result, s.least_bytes,
                    s.most_bytes, s.arguments, s.only_rank, s.hosts);
  };
  ASSERT_EQ(fields(loaded->spec()), fields(program.spec()));
  for (int rank = 0; rank < program.spec().ranks; ++rank) {
    expect_alike(program.parts()[rank], loaded->parts()[rank],
                 kFirstKernelArgument + program.spec().arguments);
  }
  EXPECT_EQ(to_text(*loaded), text);
  EXPECT_EQ(from_text(text, "elsewhere")->digest(), loaded->digest());
}

TEST(ProgramText, EveryBuiltInSurvivesTheRoundTrip) {
  for (const tutti_call_kind kind : kCollectiveKinds) {
    for (const char* name : kAlgorithmNames) {
      const Algorithm algorithm = parse_algorithm(name);
      if (!has_algorithm(kind, algorithm)) continue;
      SCOPED_TRACE(fmt::format("{} {}", name, name_of(kind)));
      if (spans_hosts(algorithm)) {
        expect_round_trip(*builtin_program(kind, algorithm, Hosts(std::vector{0, 1, 1, 2, 0})));
        continue;
      }
      for (const int ranks : {1, 2, 5}) expect_round_trip(*builtin_program(kind, algorithm, ranks));
    }
  }
}

TEST(ProgramText, AKernelWithAnyTextSurvivesTheRoundTrip) {
  std::string every_byte(256, '\0');
  std::iota(every_byte.begin(), every_byte.end(), '\0');
  const Spec spec{
      .name = every_byte, .kind = TUTTI_KERNEL, .ranks = 3, .arguments = 2, .only_rank = 1};
  expect_round_trip(*record_program(spec, [&](Builder& p) {
    const Arithmetic arithmetic{TUTTI_BFLOAT16, TUTTI_MAX};
    const Bits done{p.flags(2) + 8, 5};
    const Place far = p.memory(2, p.argument(1));
    p.expect(p.argument(0) != UINT64_MAX, every_byte, {"my file #1.cpp", 7});
    p.require(Value(p.variable()) < 3, "", {"", 0});
    p.lanes(2, [&](int) {
      p.accumulate(far, p.scratch(100), p.load(p.board(1)), arithmetic);
      p.on_completion(done);
      p.wait_bits(done);
    });
    p.widen(p.scratch(64), TUTTI_FLOAT32, far, TUTTI_FLOAT16, 4);
    p.store(far, p.argument(0) ^ 9);
    p.set_bits({p.board(0), 1, true});
    p.wait_bits({p.board(1), 2, true}, 0);
  }));
}

TEST(ProgramText, ReadsVersionTwoAndWritesItOnlyForPlacedPrograms) {
  const std::string text = read_file(TUTTI_TESTS_DIR "/program/version2.tutti", kMiB);
  const auto program = from_text(text);
  EXPECT_THAT(program->spec().hosts, testing::ElementsAre(0, 1, 0));
  EXPECT_EQ(to_text(*program), text);
  EXPECT_THAT(to_text(*from_text("tutti_program 2" + one_rank("").substr(15))),
              StartsWith("tutti_program 1\n"));

  const auto with_hosts = [&](const std::string& hosts) {
    return std::string(text).replace(text.find("0, 1, 0"), 7, hosts);
  };
  EXPECT_NE(from_text(with_hosts("0, 1, 1"))->digest(), program->digest());
  EXPECT_THAT(refusal(with_hosts("0, 1")), HasSubstr("3 ranks, but hosts for 2"));
  EXPECT_THAT(refusal(with_hosts("0, 2, 1")), HasSubstr("rank 1 is on host 2"));
  EXPECT_THAT(refusal("tutti_program 1" + text.substr(15)),
              HasSubstr("f:5: \"hosts\" needs version 2"));
  EXPECT_THAT(refusal(one_rank("flush lag 0")), HasSubstr("placed on hosts"));
}

TEST(ProgramText, ReadsVersionFourWithItsNames) {
  const std::string text = read_file(TUTTI_TESTS_DIR "/program/version4.tutti", kMiB);
  const auto program = from_text(text);
  EXPECT_EQ(to_text(*program), text);
  EXPECT_EQ(program->parts()[0].names.at(1).text, "door bell");
  EXPECT_THAT(refusal("tutti_program 3" + text.substr(15)), HasSubstr("needs version 4"));
}

TEST(ProgramText, ReadsVersionThreeAndWritesItOnlyForPartialResults) {
  const std::string text = read_file(TUTTI_TESTS_DIR "/program/version3.tutti", kMiB);
  const auto program = from_text(text);
  EXPECT_EQ(to_text(*program), text);
  const Part& part = program->parts()[0];
  EXPECT_EQ(precision_in(part.code[0].selector), Precision::host);
  EXPECT_EQ(part.code[7].selector, kCombines | kByTree);
  EXPECT_EQ(part.operands[part.code[7].a + 1].precision, Precision::host);

  const std::string other = std::string(text).replace(text.find("as host"), 7, "as node");
  EXPECT_NE(from_text(other)->digest(), program->digest());
  EXPECT_THAT(refusal("tutti_program 2" + text.substr(15)), HasSubstr("needs version 3"));
  for (const char* line : {"growth r1 <- node", "combine output <- input length bytes"}) {
    EXPECT_THAT(refusal(one_rank(line)), HasSubstr("placed on several hosts"));
  }
}

TEST(ProgramText, ReadsVersionOne) {
  const auto program = from_text(sample());
  EXPECT_EQ(program->spec().name, "every \"form\" \\ of version 1\n");
  expect_round_trip(*program);

  std::set<Opcode> opcodes;
  for (const Part& part : program->parts()) {
    for (const Instruction& i : part.code) opcodes.insert(i.opcode);
  }
  opcodes.insert({Opcode::send, Opcode::receive, Opcode::flush});  // those of version 2
  EXPECT_EQ(opcodes.size(), static_cast<size_t>(Opcode::halt) + 1);

  // The table serves both directions, so a round trip would not notice two names changing places.
  using enum Opcode;
  const std::vector<Opcode> expected = {add,         add,        subtract,         multiply,
                                        divide,      remainder,  bit_and,          bit_or,
                                        bit_xor,     shift_left, shift_right,      min,
                                        max,         agree,      lookup,           branch_equal,
                                        subtract,    jump,       branch_not_equal, fault,
                                        branch_less, fault,      branch_less_equal};
  const Part& part = program->parts()[0];
  for (size_t pc = 0; pc < expected.size(); ++pc)
    EXPECT_EQ(part.code[pc].opcode, expected[pc]) << pc;
  EXPECT_EQ(part.code[19].selector, kFatal);
  EXPECT_EQ(part.code[21].selector, 0);
}

TEST(ProgramText, AHandWrittenLineIsItsOwnSource) {
  const auto program = from_text(one_rank("# half\nend:\n\tdivide half<-bytes,0X2 # of it\ncopy "
                                          "output[0] + half <- input length half @ a.cpp:3"),
                                 "dir/f");
  const Part& part = program->parts()[0];
  EXPECT_EQ(part.source_of(0), "f:8");
  EXPECT_EQ(part.source_of(1), "a.cpp:3");
  EXPECT_THAT(
      spell_instructions(part, program->spec(), 0),
      testing::ElementsAre("divide r1 <- bytes, 2", "copy output+r1 <- input length r1", "halt"));
}

TEST(ProgramText, TakesWhatEditorsSave) {
  const auto with_endings = [](const std::string& text, const char* ending) {
    std::string result;
    for (const char c : text) result += c == '\n' ? ending : std::string(1, c);
    return result;
  };
  const auto utf16 = [](const std::string& text, bool big_endian) {
    std::string result = big_endian ? "\xfe\xff" : "\xff\xfe";
    for (const char c : text) result += big_endian ? std::string{0, c} : std::string{c, 0};
    return result;
  };
  const auto variants = [&](const std::string& text) {
    const std::string windows = with_endings(text, "\r\n");
    return std::vector{"\xef\xbb\xbf" + text,          windows,
                       with_endings(text, "\r"),       with_endings(text, " \t\n"),
                       utf16(windows, false),          utf16(text, true),
                       text.substr(0, text.size() - 1)};
  };
  const std::string expected = to_text(*from_text(sample()));
  for (const std::string& text : variants(sample())) EXPECT_EQ(to_text(*from_text(text)), expected);
  for (const std::string& text : variants(one_rank("\noops")))
    EXPECT_THAT(refusal(text), StartsWith("f:7: "));
  EXPECT_EQ(refusal(utf16("a\nb", false) + "c"),
            "f: line 2 is not valid UTF-16LE. Save it as UTF-8.");
}

TEST(ProgramText, NamesTheLineOfEachMistake) {
  const std::string operands =
      fmt::format("{}", fmt::join(std::vector<std::string_view>(256, "input"), ","));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "f:1: this is not a Tutti program"},
      {"\x7f"
       "ELF",
       "f:1: this is not a Tutti program"},
      {"tutti_program 1\nname t\nranks 1\nrank 0", "f:4: the header above lacks \"kind\""},
      {"tutti_program 1\nkind allreduce", "f:2: expected a kind (all_reduce, "},
      {"tutti_program 1\nranks 1025", "f:2: ranks must be a whole number from 0 to 1024"},
      {kHeader + "ranks 1", "f:5: the header has \"ranks\" twice"},
      {kHeader + "halt", "f:5: the header has no field \"halt\""},
      {kHeader + "arguments 1\nrank 0", "f:6: in the header above, only a kernel"},
      {kHeader + "rank 1", "f:5: the rank must be a whole number from 0 to 0"},
      {kHeader + "rank 0\nagree\nend", "f:5: in rank 0, the code must end with halt"},
      {"tutti_program 1\nname t\nkind barrier\nranks 2\nrank 0\nhalt\nend",
       "f:7: there is no section for rank 1"},
      {one_rank("halt\nrank 0"), "f:7: rank 0 has two sections"},
      {one_rank("") + "halt", "f:9: there is more after"},
      {one_rank("coppy"), "f:6: there is no instruction \"coppy\""},
      {one_rank("copy output <- input"), "f:6: expected \"length\", but the line ends"},
      {one_rank("copy output <- inptu length 1"), "f:6: expected a space (input, "},
      {one_rank("copy output <- input length byts"), "f:6: rank 0 never sets \"byts\""},
      {one_rank("copy output <- input length 4K"), "f:6: a constant must be a whole number"},
      {one_rank("copy output <- input length 1,024"), "f:6: expected the end of the line"},
      {one_rank("copy input <- output length 1 @ a.cpp:9"),
       "f:6 (instruction 0): the input cannot be written"},
      {one_rank("set x <- 18446744073709551616"), "f:6: a constant must be a whole number"},
      {one_rank("set x <- -1"), "f:6: expected a register or a number, but found \"-1\""},
      {one_rank("set bytes <- 1"), "f:6: \"bytes\" is an argument"},
      {one_rank("set 1 <- 1"), "f:6: expected a register"},
      {one_rank("goto nowhere"), "f:6: rank 0 has no label \"nowhere\""},
      {one_rank("a:\na:"), "f:7: rank 0 has the label \"a\" twice"},
      {one_rank("a: agree\nif_equal 1, 1 goto a"), "f:7 (instruction 1): a branch must go forward"},
      {one_rank("signal counter 256"), "f:6: the counter must be a whole number from 0 to 2"},
      {one_rank("fail \"open"), "f:6: the message lacks its closing quote"},
      {one_rank("fail \"\\q\""), "f:6: a backslash must begin"},
      {one_rank("fail \"" + std::string(1025, 'x') + "\""), "f:6: the message is over 1024 bytes"},
      {one_rank("scratch_bytes 67108865"), "f:6: scratch_bytes must be"},
      {one_rank("reduce output <- " + operands + " length 4"), "f:6: a reduction has at most 255"},
      {one_rank("\x1b[2J"), "f:6: expected an instruction, but found \"\\x1b[2J\""},
      {one_rank(fmt::format(
           "{}", fmt::join(std::vector<std::string_view>(kMostInstructions, "halt"), "\n"))),
       "f:1048582: rank 0 has over 1048576 instructions"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal(text), StartsWith(message));
  EXPECT_THAT(refusal("tutti_program 5 anything", TUTTI_ERROR_UNSUPPORTED),
              HasSubstr("version 5 of the format, but this Tutti reads up to version 4"));
}

TEST(ProgramText, RefusesEveryTruncation) {
  const std::string text = sample();
  for (size_t length = 0; length + 1 < text.size(); ++length) {
    ASSERT_THAT(refusal(text.substr(0, length)), StartsWith("f:")) << length;
  }
}

TEST(ProgramText, DamagedTextIsRefusedOrValid) {
  const std::string whole = sample();
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text = whole;
    const size_t at = random() % text.size();
    const std::string noise(1, static_cast<char>(random()));
    text.replace(at, random() % 8,
                 trial % 2 == 0 ? noise : whole.substr(random() % whole.size(), random() % 12));
    std::shared_ptr<const Program> program;
    try {
      program = from_text(text, "f");
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), StartsWith("f:")) << text;
      continue;
    }
    ++accepted;
    expect_round_trip(*program);
  }
  EXPECT_GT(accepted, 100);
}

class ProgramFile : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "tutti-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    folder_ = name;
  }
  void TearDown() override { fs::remove_all(folder_); }

  std::string saved(const char* name, Algorithm algorithm, int ranks,
                    size_t most_bytes = SIZE_MAX) {
    Spec spec = builtin_spec(TUTTI_ALL_REDUCE, algorithm, ranks);
    spec.most_bytes = most_bytes;
    const tutti_program program{
        record_program(spec, [&](Builder& p) { write_builtin(p, spec.kind, algorithm); })};
    EXPECT_EQ(tutti_program_save(&program, (folder_ / name).c_str()), TUTTI_OK)
        << tutti_last_error();
    return folder_ / name;
  }

  fs::path folder_;
};

TEST_F(ProgramFile, RefusesWhatItCannotRead) {
  const std::string huge = saved("huge", Algorithm::packets, 1);
  fs::resize_file(huge, kMostFileBytes + 1);
  for (const auto& [path, message] :
       {std::pair<std::string, std::string>{huge, "is over the limit of 256 MiB"},
        {folder_ / "absent", "absent\": No such file"},
        {folder_, "Is a directory"}}) {
    tutti_program* program = nullptr;
    EXPECT_NE(tutti_program_load(path.c_str(), &program), TUTTI_OK);
    EXPECT_THAT(tutti_last_error(), HasSubstr(message));
    EXPECT_EQ(program, nullptr);
  }
  tutti_program* program = nullptr;
  EXPECT_EQ(tutti_program_load(nullptr, &program), TUTTI_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(tutti_program_load(huge.c_str(), nullptr), TUTTI_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(tutti_program_save(nullptr, huge.c_str()), TUTTI_ERROR_INVALID_ARGUMENT);
}

TEST_F(ProgramFile, AFailedSaveLeavesTheOldFileAndNothingElse) {
  const std::string path = saved("p", Algorithm::packets, 1);
  const std::string before = read_file(path, kMiB);
  test::expect_all_passed(test::run_forked(1, [&](int) {
    const tutti_program larger{builtin_program(TUTTI_ALL_REDUCE, Algorithm::two_shot, 4)};
    std::signal(SIGXFSZ, SIG_IGN);
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const rlimit small{4096, limit.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const tutti_status status = tutti_program_save(&larger, path.c_str());
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_EQ(status, TUTTI_ERROR_SYSTEM);
    EXPECT_THAT(tutti_last_error(), HasSubstr("cannot write \"" + path + "\": File too large"));
  }));
  EXPECT_EQ(read_file(path, kMiB), before);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 1);
}

TEST_F(ProgramFile, SavingKeepsLinksAndPermissions) {
  const std::string path = saved("p", Algorithm::packets, 1);
  const fs::perms owner = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, owner);
  fs::create_symlink("p", folder_ / "link");
  EXPECT_TRUE(fs::is_symlink(saved("link", Algorithm::packets, 2)));
  EXPECT_EQ(load_file(path)->spec().ranks, 2);
  EXPECT_EQ(fs::status(path).permissions(), owner);
}

// Which algorithm gave the right sums.
std::string summed_by(tutti_comm* comm, size_t count) {
  std::vector<int> data(count);
  std::iota(data.begin(), data.end(), tutti_comm_rank(comm));
  EXPECT_EQ(
      tutti_all_reduce(comm, data.data(), data.data(), count, TUTTI_INT32, TUTTI_SUM, nullptr),
      TUTTI_OK)
      << tutti_last_error();
  const int size = tutti_comm_size(comm);
  for (int i = 0; const int sum : data) {
    if (sum != i++ * size + size * (size - 1) / 2) return "wrong";
  }
  tutti_call_record record{};
  size_t records = 1;
  EXPECT_EQ(tutti_comm_history(comm, &record, &records, nullptr), TUTTI_OK);
  return record.algorithm;
}

TEST_F(ProgramFile, TheSettingRegistersFilesByRanksAndSizes) {
  const std::string files = saved("three", Algorithm::two_shot, 3, kMiB) +
                            "::" + saved("two", Algorithm::packets, 2, 16) + ":";
  const auto prepare = [&](tutti_comm_options&) { setenv("TUTTI_PROGRAMS", files.c_str(), 1); };
  test::expect_ranks_pass({.size = 3, .prepare = prepare}, [](tutti_comm* comm) {
    EXPECT_EQ(summed_by(comm, 5), "user");
    EXPECT_EQ(summed_by(comm, kMiB / 4), "user");
    EXPECT_EQ(summed_by(comm, kMiB / 4 + 1), "two_shot");

    tutti_comm* child = nullptr;
    ASSERT_EQ(tutti_comm_split(comm, tutti_comm_rank(comm) / 2, 0, &child), TUTTI_OK);
    EXPECT_EQ(summed_by(child, 4), tutti_comm_size(child) == 2 ? "user" : "packets");
    EXPECT_EQ(summed_by(child, 5), "packets");
    tutti_comm_destroy(child);
  });
}

TEST_F(ProgramFile, ABadFileInTheSettingFailsSetUp) {
  const std::string path = folder_ / "bad";
  for (const auto& [text, message] :
       {std::pair<std::string, std::string>{one_rank("oops"), "TUTTI_PROGRAMS: " + path + ":6: "},
        {kHeader + "own_result\nrank 0\nhalt\nend", "TUTTI_PROGRAMS: program \"t\" computes no"}}) {
    replace_file(path, text);
    test::expect_all_passed(test::run_forked(1, [&, expected = message](int) {
      setenv("TUTTI_PROGRAMS", path.c_str(), 1);
      const tutti_unique_id id = test::new_id();
      const tutti_comm_options options = test::options_for(id, 0, 1);
      tutti_comm* comm = nullptr;
      EXPECT_EQ(tutti_comm_init_with(&options, &comm), TUTTI_ERROR_INVALID_ARGUMENT);
      EXPECT_THAT(tutti_last_error(), HasSubstr(expected));
    }));
  }
}

}  // namespace
}  // namespace tutti::program
