// Writes a ring all-reduce, and makes it the algorithm of a communicator.
// docs/programs.md walks through it.
//
//   c++ -std=c++20 ring_all_reduce.cpp $(pkg-config --cflags --libs tutti) -o ring_all_reduce
//   tutti run -n 4 -- ./ring_all_reduce [FILE]      # FILE: where to save the program
#include <cstdio>
#include <numeric>
#include <tutti/program.hpp>
#include <tutti/tutti.hpp>

using namespace tutti::program;

// Each slice goes round the ring twice: first it gathers every rank's values, then it delivers
// the result. Cost per chunk: 2(P-1) steps, each of which moves one slice.
void ring(Builder& p) {
  const int ranks = p.size();
  const int previous = (p.rank() + ranks - 1) % ranks;
  const int next = (p.rank() + 1) % ranks;
  const int steps = 2 * ranks - 1;

  p.for_chunks(p.bytes(), p.slot_bytes(), [&](Value at, Value bytes) {
    const Slices slices(bytes, ranks);
    const Value earlier = at / p.slot_bytes() * steps;  // signals of the chunks before

    for (int step = 0; step < steps; ++step) {
      const Range slice = slices[(p.rank() + 2 * ranks - step) % ranks];
      const Place mine = p.input() + at + slice.at;
      const Place offered = p.stage(p.rank()) + slice.at;
      const Place received = p.stage(previous) + slice.at;

      if (step > 0) p.wait(previous, 0, earlier + step);
      if (step == 0) {
        p.copy(offered, mine, slice.bytes);
      } else if (step < ranks) {
        p.reduce({offered}, {received, mine}, slice.bytes);
      } else {
        p.copy(offered, received, slice.bytes);
      }
      p.signal(0);
    }
    p.copy(p.output() + at, p.stage(p.rank()), bytes);
    p.wait(next, 0, earlier + steps);  // it has read our stage, which the next chunk overwrites
  });
}

int main(int argc, char** argv) try {
  const tutti::Comm comm;
  tutti::program::Spec spec;
  spec.name = "ring";
  spec.kind = TUTTI_ALL_REDUCE;
  spec.ranks = comm.size();
  const tutti::Program program(spec, ring);
  if (argc > 1 && comm.rank() == 0) program.save(argv[1]);
  comm.register_program(program);

  std::vector<int> data(100'000);
  std::iota(data.begin(), data.end(), comm.rank());
  comm.all_reduce(data, data);

  const int sum_of_ranks = comm.size() * (comm.size() - 1) / 2;
  size_t right = 0;
  for (int i = 0; const int sum : data) right += sum == i++ * comm.size() + sum_of_ranks;
  std::printf("rank %d: %zu of %zu sums by %s are right\n", comm.rank(), right, data.size(),
              comm.history().back().algorithm);
  return right == data.size() ? 0 : 1;
} catch (const tutti::Failure& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
