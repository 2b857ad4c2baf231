#include "kernels/combine.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "support/reference.hpp"

namespace tutti::test {
namespace {

using program::Precision;

// No test can start so many hosts, and their tree is the deepest.
TEST(Combiner, FollowsTheTreeOfUpToTheMostHosts) {
  for (const auto& [hosts, count] : {std::pair<int, size_t>{7, 2'501}, {kMaxRanks, 9}}) {
    std::vector<int> layout(hosts);
    std::iota(layout.begin(), layout.end(), 0);
    for (const tutti_dtype dtype : {TUTTI_FLOAT16, TUTTI_FLOAT8_E5M2, TUTTI_FLOAT64}) {
      std::vector<Bytes> inputs;
      inputs.reserve(hosts);
      Bytes output(count * kDtypes[dtype].size);
      std::vector operands{output.data()};
      for (const int host : layout) {
        operands.push_back(inputs.emplace_back(random_values(dtype, count, host)).data());
      }
      const std::vector precisions(operands.size(), Precision::element);
      Combiner(dtype, TUTTI_SUM, hosts).run({operands, precisions, output.size(), true});
      EXPECT_TRUE(output == reference_reduce_across(layout, dtype, TUTTI_SUM, inputs, {}))
          << name_of(dtype) << " on " << hosts;
    }
  }
}

}  // namespace
}  // namespace tutti::test
