#include "cli/shell.hpp"

namespace tutti::test {
namespace {

using testing::HasSubstr;

TEST(Table, ExplainsWhatItWrote) {
  const Outcome outcome = shell(
      "tutti table --hosts '192.0.2.1:2,[2001:db8::1]:1,2001:db8::2' --port 7000 -o t.json &&"
      "tutti table t.json && tutti table t.json --json");
  EXPECT_EQ(outcome.status, 0);
  for (const char* part : {"4 ranks on 3 hosts", R"("192.0.2.1": ranks 0, 1)",
                           "meet at 192.0.2.1:7000", R"({"ranks":4,"hosts":[[0,1],[2],[3]],)"}) {
    EXPECT_THAT(outcome.output, HasSubstr(part));
  }
}

TEST(Table, ABadHostListLosesNoFile) {
  const std::pair<const char*, const char*> lists[] = {
      {"192.0.2.1:0", "1 to 128 ranks"},
      {"192.0.2.1:two", "HOST:RANKS"},
      {"192.0.2.1,192.0.2.1:2", "listed twice"},
      {"192.0.2.1,192.0.2", "not an IP address"},
      {"localhost,192.0.2.1", "no address that other hosts can reach"},
      {"192.0.2.1:2 --port 65535", "host_port"}};
  for (const auto& [list, phrase] : lists) {
    const Outcome outcome =
        shell(std::string("echo precious >t.json; ! tutti table -o t.json --hosts ") + list +
              " && cat t.json");
    EXPECT_EQ(outcome.status, 0) << list;
    EXPECT_THAT(outcome.output, testing::AllOf(HasSubstr(phrase), testing::EndsWith("precious\n")));
  }
}

TEST(Table, SaysWhatIsWrongAndWhere) {
  expect_failure("tutti table absent.json", 1, "cannot read \"absent.json\"");
  expect_failure(R"(echo '{"status": "initializing"}' >t.json; tutti table t.json --json)", 1,
                 R"("t.json": status is "initializing")");
  expect_failure("tutti table", 2, "--hosts");
  expect_failure("tutti table t.json --hosts 192.0.2.1", 2, "excludes");
}

}  // namespace
}  // namespace tutti::test
