#include "base/settings.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/errors.hpp"

namespace tutti::test {
namespace {

class Environment : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const SettingInfo& setting : describe_settings()) unsetenv(setting.name);
  }
  void TearDown() override { SetUp(); }
};

TEST_F(Environment, GivesDefaultsWhereUnsetOrEmpty) {
  setenv("TUTTI_TIMEOUT", "", 1);
  const Settings settings = Settings::from_environment();
  EXPECT_EQ(settings.timeout, 600);
  EXPECT_EQ(settings.algorithm, "auto");
  EXPECT_EQ(settings.message_buffer_bytes, 256 << 20);
  EXPECT_FALSE(settings.trace);
  EXPECT_FALSE(logs_errors());
}

TEST_F(Environment, IsReadAfreshEachTime) {
  for (const auto& [text, seconds] :
       {std::pair{"0.25", 0.25}, {"1e3", 1000}, {"0", INFINITY}, {"inf", INFINITY}}) {
    setenv("TUTTI_TIMEOUT", text, 1);
    EXPECT_EQ(Settings::from_environment().timeout, seconds) << text;
  }
  setenv("TUTTI_MESSAGE_BUFFER_MB", "0.5", 1);
  EXPECT_EQ(Settings::from_environment().message_buffer_bytes, 512 << 10);
}

TEST_F(Environment, WithABadValueIsRefusedByName) {
  for (const auto& [name, value] : {std::pair{"TUTTI_TIMEOUT", "10s"},
                                    {"TUTTI_TIMEOUT", "nan"},
                                    {"TUTTI_TIMEOUT", "-1"},
                                    {"TUTTI_TRACE", "0.5"},
                                    {"TUTTI_LOG", "yes"},
                                    {"TUTTI_DETERMINISTIC", "2"},
                                    {"TUTTI_MESSAGE_BUFFER_MB", "inf"}}) {
    setenv(name, value, 1);
    EXPECT_THAT(Settings::from_environment,
                FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, fmt::format("{} is \"{}\"", name, value)));
    unsetenv(name);
  }
}

TEST_F(Environment, ServesNumbersAloneByName) {
  setenv("TUTTI_TIMEOUT", "3", 1);
  EXPECT_EQ(numeric_setting("TUTTI_TIMEOUT"), 3);
  EXPECT_THAT([] { numeric_setting("TUTTI_JOB_ID"); },
              FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "not a numeric"));
  EXPECT_THAT([] { numeric_setting("PATH"); },
              FailsWith(TUTTI_ERROR_INVALID_ARGUMENT, "no setting PATH"));
}

TEST_F(Environment, IsDescribedEvenWhenItIsBad) {
  setenv("TUTTI_TIMEOUT", "soon", 1);
  const std::vector<SettingInfo> all = describe_settings();
  const auto timeout = std::ranges::find(all, std::string("TUTTI_TIMEOUT"), &SettingInfo::name);
  ASSERT_NE(timeout, all.end());
  EXPECT_EQ(timeout->value, "soon");
  EXPECT_STREQ(timeout->fallback, "600");
}

}  // namespace
}  // namespace tutti::test
