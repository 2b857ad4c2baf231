// A training step as a graph, replayed on one batch after another. The ranks first agree on whether
// any of their gradients has overflowed, and a conditional node then applies them or skips the
// step.
//
//   c++ -std=c++20 conditional.cpp $(pkg-config --cflags --libs tutti) -o conditional
//   tutti run -n 4 -- ./conditional
//   ./conditional --dot | dot -Tsvg > step.svg
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <string_view>
#include <tutti/tutti.hpp>

int main(int argc, char** argv) try {
  const tutti::Comm comm;
  std::vector<float> weights(1000), gradients(weights.size());
  std::vector batches(5, std::vector<float>(weights.size(), 1));
  if (comm.rank() == 0) batches[2][17] = INFINITY;
  std::array overflow{false};
  int skipped = 0;
  const tutti::Stream stream;

  tutti::Graph apply("apply"), skip("skip"), step("step");
  apply.capture({stream}, [&] {
    comm.all_reduce(gradients, gradients, TUTTI_SUM, stream);
    stream.run([&] {
      // `gradients` only stands in: bound() gives the batch of this launch.
      std::ranges::transform(weights, tutti::bound(gradients), weights.begin(), std::minus());
    });
  });
  skip.add_function([&] { ++skipped; });
  step.capture({stream}, [&] {
    stream.run([&] {
      overflow[0] =
          std::ranges::any_of(tutti::bound(gradients), [](float g) { return std::isinf(g); });
    });
    comm.all_reduce(overflow, overflow, TUTTI_OR, stream);
  });
  const tutti_node agreed = 1;  // nodes count from 0, in the order captured
  step.add_edge(agreed, step.add_conditional([&] { return overflow[0]; }, skip, apply));

  if (argc > 1 && argv[1] == std::string_view("--dot")) {
    std::fputs(step.to_dot().c_str(), stdout);
    return 0;
  }
  for (auto& batch : batches) step.launch(stream, {tutti::rebind(gradients, batch)});
  stream.synchronize();

  std::printf("rank %d: skipped %d of 5 steps; each weight is %g\n", comm.rank(), skipped,
              weights[17]);
  return skipped == 1 && std::ranges::count(weights, -4 * comm.size()) == std::ssize(weights) ? 0
                                                                                              : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
