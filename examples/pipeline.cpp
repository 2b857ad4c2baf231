// Overlaps computing with communicating: while one stream sums a layer's gradients across the
// ranks, the other already computes the next layer's.
//
//   c++ -std=c++20 pipeline.cpp $(pkg-config --cflags --libs tutti) -o pipeline
//   tutti run -n 4 -- ./pipeline
#include <algorithm>
#include <array>
#include <cstdio>
#include <tutti/tutti.hpp>

int main() try {
  constexpr int kLayers = 8;
  constexpr size_t kWeights = 100'000;
  const tutti::Comm comm;
  // Two buffers, which take turns. They come before the streams, so they outlive the tasks.
  const std::array buffers{tutti::SharedArray<float>(kWeights),
                           tutti::SharedArray<float>(kWeights)};
  int right = 0;
  const tutti::Event computed("computed"), start("start"), end("end");
  const std::array applied{tutti::Event("even layer applied"), tutti::Event("odd layer applied")};
  const tutti::Stream compute("compute"), network("network");

  compute.record(start);
  for (int layer = 0; layer < kLayers; ++layer) {
    const std::span<float> gradients = buffers[layer % 2];
    if (layer >= 2) compute.wait(applied[layer % 2]);
    compute.run([=, &comm] { std::ranges::fill(gradients, layer * (comm.rank() + 1)); });
    compute.record(computed);

    network.wait(computed);  // for the record just above, whatever is recorded later
    comm.all_reduce(gradients, gradients, TUTTI_SUM, network);
    network.run([=, &comm, &right] {
      const int sum = layer * comm.size() * (comm.size() + 1) / 2;
      right += std::ranges::count(gradients, sum) == kWeights;
    });
    network.record(applied[layer % 2]);
  }
  network.record(end);
  network.synchronize();
  compute.synchronize();

  std::printf("rank %d: %d of %d layers are right, after %.2f ms\n", comm.rank(), right, kLayers,
              1000 * end.seconds_since(start));
  return right == kLayers ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
