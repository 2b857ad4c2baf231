#include "base/contest.hpp"

#include <gtest/gtest.h>

#include <array>
#include <functional>

namespace tutti {
namespace {

constexpr uint32_t kRest = 100;
using Costs = std::array<double, 3>;

// Jobs claim to take no time, so that no clock lengthens a rest. Returns how often each way served.
std::array<int, 3> serve(Contest& contest, int jobs, const std::function<double(unsigned)>& cost) {
  std::array<int, 3> served{};
  for (int job = 0; job < jobs; ++job) {
    const unsigned way = contest.next();
    ++served.at(way);
    contest.is_on() ? contest.report(way, 0, cost(way)) : contest.count();
  }
  return served;
}

TEST(Contest, FollowsTheCheapestWayAsCostsChange) {
  Contest contest(3, kRest);
  for (const Costs costs : {Costs{3, 1, 2}, Costs{1, 2, 3}, Costs{2, 3, 1}, Costs{2, 1, 3}}) {
    serve(contest, 2 * kRest, [&](unsigned way) { return costs.at(way); });
    EXPECT_EQ(costs.at(contest.winner()), 1);
  }
}

TEST(Contest, GivesEachLoserTwoJobsBetweenRests) {
  Contest contest(3, kRest);
  const auto served = serve(contest, 50 * (kRest + 8), [](unsigned way) { return 1.0 + way; });
  EXPECT_EQ(served[1], 2 * 50);
  EXPECT_EQ(served[2], 2 * 50);
}

TEST(Contest, IsNotDecidedByOneSlowJob) {
  Contest contest(2, kRest);
  bool interrupted = false;
  serve(contest, kRest,
        [&](unsigned way) { return std::exchange(interrupted, true) ? 1.0 + way : 99; });
  EXPECT_TRUE(interrupted);
  EXPECT_EQ(contest.winner(), 0U);
}

TEST(Contest, RestsLongerAfterLongJobs) {
  Contest contest(2, kRest);
  int timed = 0;
  for (uint32_t job = 0; job < 20 * kRest; ++job) {
    timed += contest.is_on() ? 1 : 0;
    contest.is_on() ? contest.report(contest.next(), 1, 1.0 + contest.next()) : contest.count();
  }
  EXPECT_EQ(timed, 4);
}

}  // namespace
}  // namespace tutti
