// What streams and graphs cost. Each line of output is a name and its microseconds.
//   task_costs processes    one rank of a job that `tutti run` started
//   task_costs threads A B  two ranks as threads, pinned to CPUs A and B
//   task_costs queuing      one rank alone, whose stream has another core to run on
#include <sched.h>

#include <array>
#include <cstdio>
#include <future>
#include <latch>
#include <tutti/tutti.hpp>

#include "method.hpp"

namespace tutti::bench {
namespace {

constexpr int kManyRounds = 41;

void expect(bool right, const std::string& what) {
  if (!right) throw std::runtime_error(what + " gave a wrong result");
}

double slowest(const Comm& comm, double value) {
  std::array values{value};
  comm.all_reduce(values, values, TUTTI_MAX);
  return values[0];
}

void print(const Comm& comm, const std::string& name, double microseconds) {
  if (comm.rank() == 0) std::printf("%s %.4f\n", name.c_str(), microseconds);
}

/// Races ways to sum `in` into `out`, which take `bytes` per all-reduce.
void race_sums(const Comm& comm, std::span<float> in, std::span<float> out, size_t bytes,
               const std::vector<std::pair<std::string, std::function<void()>>>& ways) {
  const auto value = [](size_t i, int round) { return static_cast<float>(i % 1000 + round); };
  std::vector<Trial> trials;
  trials.reserve(ways.size());
  for (const auto& way : ways) {
    trials.push_back({
        .spoil = [=] { std::ranges::fill(out, -1); },
        .fill =
            [=](int round) {
              const float first = value(0, round);
              for (size_t i = 0; i < in.size(); i += 1000) {
                for (size_t k = i; k < std::min(i + 1000, in.size()); ++k)
                  in[k] = first + static_cast<int>(k - i);
              }
            },
        .line_up = [&] { slowest(comm, 0); },
        .call = [&way](int) { way.second(); },
        .verify =
            [&, out](int round, int) {
              for (size_t i = 0; i < out.size(); ++i)
                expect(out[i] == value(i, round) * comm.size(), way.first);
            },
    });
  }
  const Field field{comm.size(), [&](double spent) { return slowest(comm, spent); }};
  const auto times = race(trials, bytes, field, bytes <= kBackToBackBytes ? kRounds : kManyRounds);
  for (size_t k = 0; k < ways.size(); ++k) print(comm, ways[k].first, times[k]);
}

void replay(const Comm& comm) {
  constexpr size_t kCalls = 100;
  constexpr size_t kCount = 2;
  std::vector<float> in(kCalls * kCount), out(in), old_in(in), old_out(in);
  const Stream stream;
  const auto issue = [&](const float* from, float* to, tutti_stream* on) {
    for (size_t at = 0; at < kCalls * kCount; at += kCount) {
      check(tutti_all_reduce(comm.get(), from + at, to + at, kCount, TUTTI_FLOAT32, TUTTI_SUM, on));
    }
  };
  Graph graph, elsewhere;
  graph.capture({stream}, [&] { issue(in.data(), out.data(), stream.get()); });
  elsewhere.capture({stream}, [&] { issue(old_in.data(), old_out.data(), stream.get()); });
  const std::vector bindings{rebind(old_in, in), rebind(old_out, out)};
  race_sums(comm, in, out, kCount * sizeof(float),
            {{"direct", [&] { issue(in.data(), out.data(), nullptr); }},
             {"replay", [&] { graph.launch(); }},
             {"replay_on_stream", [&] { graph.launch(stream), stream.synchronize(); }},
             {"replay_with_bindings",
              [&] { elsewhere.launch(stream, bindings), stream.synchronize(); }}});
}

void large(const Comm& comm) {
  constexpr size_t kBytes = 1 << 20;
  const SharedArray<float> in(kBytes / sizeof(float)), out(in.size());
  const Stream stream;
  race_sums(
      comm, in, out, kBytes,
      {{"blocking", [&] { comm.all_reduce(in, out); }},
       {"queued", [&] { comm.all_reduce(in, out, TUTTI_SUM, stream), stream.synchronize(); }}});
}

/// Times bursts of one kind of task: on a stream that runs them meanwhile, waking it included,
/// and on one that an earlier task holds up.
void time_queuing(const Comm& comm, const Stream& stream, const std::string& kind,
                  const auto& queue, const auto& all_ran) {
  constexpr int kBurst = 1000;
  for (const bool held : {false, true}) {
    std::vector<double> times;
    for (int round = 0; round < kManyRounds; ++round) {
      std::latch gate(1);
      if (held) stream.run([&] { gate.wait(); });
      comm.barrier();
      const double start = now_us();
      for (int i = 0; i < kBurst; ++i) queue();
      const double spent = now_us() - start;
      gate.count_down();
      stream.synchronize();
      expect(all_ran(kBurst), kind);
      times.push_back(slowest(comm, spent) / kBurst);
    }
    std::ranges::sort(times);
    print(comm, (held ? "queue_held_" : "queue_running_") + kind, times[times.size() / 2]);
  }
}

void queuing(const Comm& comm) {
  const Stream stream;
  const Event event;
  const auto on = stream.get();
  const std::array<int, 1> one{1};
  std::array<int, 1> got{};
  const auto got_is = [&](int wanted) { return std::exchange(got[0], 0) == wanted; };
  const auto count = [](void* counter) { return ++*static_cast<int*>(counter), TUTTI_OK; };
  const auto counted = [&](int tasks) { return got_is(tasks); };
  const auto reached = [&](int) { return event.state() == TUTTI_EVENT_REACHED; };
  const auto time = [&](const char* kind, const auto& queue, const auto& all_ran) {
    time_queuing(comm, stream, kind, queue, all_ran);
  };

  time(
      "collective", [&] { comm.all_reduce(one, got, TUTTI_SUM, on); },
      [&](int) { return got_is(comm.size()); });
  bool sends = false;
  time(
      "message",
      [&] {
        (sends = !sends) ? comm.send(one, comm.rank(), 0, on) : comm.recv(got, comm.rank(), 0, on);
      },
      [&](int) { return got_is(1); });
  time(
      "copy", [&] { stream.copy(got, one); }, [&](int) { return got_is(1); });
  time(
      "function", [&] { check(tutti_stream_run(on, count, got.data(), nullptr)); }, counted);
  time(
      "lambda", [&] { stream.run([&] { ++got[0]; }); }, counted);
  time(
      "record", [&] { stream.record(event); }, reached);
  time(
      "wait", [&] { stream.wait(event); }, reached);
  Graph graph;
  graph.capture({stream}, [&] { comm.all_reduce(one, got, TUTTI_SUM, on); });
  time(
      "graph", [&] { graph.launch(on); }, [&](int) { return got_is(comm.size()); });
}

void measure(const Comm& comm) {
  replay(comm);
  large(comm);
  queuing(comm);
}

void be_thread(const tutti_unique_id& id, int rank, int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
    throw std::runtime_error("cannot use that CPU");
  measure(Comm({.id = &id, .rank = rank, .size = 2, .timeout = 10}));
}

void run(const std::vector<std::string>& words) {
  if (words.size() == 1 && words[0] == "processes") return measure(Comm());
  if (words.size() == 1 && words[0] == "queuing") return queuing(Comm());
  if (words.size() != 3 || words[0] != "threads") {
    throw std::runtime_error("pass processes, queuing, or threads and two CPUs");
  }
  const tutti_unique_id id = unique_id();
  auto other = std::async(std::launch::async, be_thread, id, 1, std::stoi(words[2]));
  be_thread(id, 0, std::stoi(words[1]));
  other.get();
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) {
  try {
    tutti::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "task_costs: %s\n", error.what());
    return 1;
  }
}
