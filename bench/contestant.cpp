// The data that contestants are given, and the check of what they return.
#include "contestant.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace tutti::bench {
namespace {

struct Float32 {
  using Stored = float;
  static Stored encode(float value) { return value; }
  static float decode(Stored stored) { return stored; }
};

struct BFloat16 {
  using Stored = uint16_t;
  static Stored encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  }
  static float decode(Stored stored) { return std::bit_cast<float>(uint32_t{stored} << 16); }
};

// An input counts up in runs. Runs start at different values, so that a misplaced block shows.
constexpr size_t kRun = 1024;
constexpr size_t kStarts = 7;

template <class Type>
void fill(void* buffer, size_t count, int bias) {
  for (size_t at = 0; at < count; at += kRun) {
    auto* run = static_cast<typename Type::Stored*>(buffer) + at;
    const int start = static_cast<int>(at / kRun % kStarts) + bias;
    const int length = static_cast<int>(std::min(kRun, count - at));
    for (int i = 0; i < length; ++i) run[i] = Type::encode(static_cast<float>(start + i));
  }
}

template <class Type>
void verify(const Contestant& contestant, const Workload& workload, int round, int root) {
  using Stored = typename Type::Stored;
  if (workload.kind == TUTTI_BROADCAST && workload.rank == root) return;

  for (const Segment& segment : workload.expected(root)) {
    std::array<Stored, kRun + kStarts> wanted;
    for (size_t value = 0; value < wanted.size(); ++value) {
      float sum = 0;
      for (int rank = 0; rank < workload.ranks; ++rank)
        if (segment.source == rank || segment.source == Segment::kReduction)
          sum += Type::decode(Type::encode(static_cast<float>(value + rank + round)));
      wanted[value] = Type::encode(sum);
    }
    const auto* out = static_cast<const Stored*>(contestant.out.get()) + segment.out_offset;
    for (size_t done = 0; done < segment.count;) {
      const size_t at = segment.in_offset + done;
      const size_t length = std::min(kRun - at % kRun, segment.count - done);
      const Stored* run = &wanted[at / kRun % kStarts + at % kRun];
      if (std::memcmp(out + done, run, length * sizeof(Stored)) != 0) {
        const size_t wrong = std::mismatch(run, run + length, out + done).first - run;
        throw std::runtime_error(fmt::format(
            "{}: {} is wrong at element {} of {}", contestant.name, pattern_name(workload.kind),
            segment.out_offset + done + wrong, workload.out_count));
      }
      done += length;
    }
  }
}

template <class Type>
Trial typed_trial(const Contestant& contestant, const Workload& workload) {
  void* in = contestant.in.get();
  void* out = contestant.out.get();
  const size_t out_bytes = workload.out_count * sizeof(typename Type::Stored);
  return {
      .spoil = [=] { std::memset(out, 0xff, out_bytes); },
      .fill = [=](int round) { fill<Type>(in, workload.in_count, workload.rank + round); },
      .line_up = contestant.line_up,
      .call = contestant.prepare(workload, in, out),
      .verify = [&contestant, workload](
                    int round, int root) { verify<Type>(contestant, workload, round, root); },
  };
}

}  // namespace

Buffer heap_buffer() {
  void* memory = std::aligned_alloc(4096, kMaxBytes);
  if (memory == nullptr) throw std::bad_alloc();
  return {memory, std::free};
}

Trial make_trial(const Contestant& contestant, const Workload& workload) {
  return contestant.dtype == TUTTI_BFLOAT16 ? typed_trial<BFloat16>(contestant, workload)
                                            : typed_trial<Float32>(contestant, workload);
}

}  // namespace tutti::bench
