#include "comm/plain_call.hpp"

#include <bit>
#include <cstring>

#include "kernels/float_environment.hpp"

namespace tutti {
namespace {

bool is_float(tutti_dtype dtype) { return dtype >= TUTTI_FLOAT16; }

template <class T>
T element(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof(T), sizeof value);
  return value;
}

template <class T>
void set_element(std::byte* data, size_t index, T value) {
  std::memcpy(data + index * sizeof(T), &value, sizeof value);
}

void scale(tutti_dtype dtype, std::byte* to, std::span<const std::byte> from, double factor) {
  const std::byte* input = from.data();
  run_kernel(find_reduce_kernel(dtype, TUTTI_SCALED_SUM),
             {&to, 1, &input, 1, from.size(), &factor});
}

// A kernel, so that it runs in the same floating-point environment as the others.
template <class T>
[[gnu::noinline]] void divide(const ReduceJob& job) {
  std::byte* data = job.outputs[0];
  const auto divisor = static_cast<T>(job.scales[0]);
  for (size_t i = 0, count = job.bytes / sizeof(T); i < count; ++i) {
    set_element(data, i, element<T>(data, i) / divisor);
  }
}

// An integer travels as int64 digits of 32 bits, whose sums cannot overflow.
template <class T>
struct Digits {
  static constexpr size_t kCount = sizeof(T) == 8 ? 2 : 1;

  static void split(std::byte* to, const std::byte* from, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const T value = element<T>(from, i);
      if constexpr (kCount == 1) {
        set_element<int64_t>(to, i, value);
      } else {
        set_element<int64_t>(to, 2 * i, static_cast<uint32_t>(value));
        set_element(to, 2 * i + 1, static_cast<int64_t>(value >> 32));
      }
    }
  }

  static void average(std::byte* to, const std::byte* sums, size_t count, int ranks) {
    for (size_t i = 0; i < count; ++i) {
      const auto low = element<int64_t>(sums, kCount * i);
      if constexpr (kCount == 1) {
        set_element(to, i, static_cast<T>(low / ranks));
      } else {
        const __int128_t high = element<int64_t>(sums, 2 * i + 1);
        set_element(to, i, static_cast<T>((high * (int64_t{1} << 32) + low) / ranks));
      }
    }
  }
};

struct IntegerAverage {
  size_t growth;
  void (*split)(std::byte*, const std::byte*, size_t);
  void (*average)(std::byte*, const std::byte*, size_t, int);
};

template <class... T>
constexpr std::array kAveragesOf{IntegerAverage{sizeof(int64_t) * Digits<T>::kCount / sizeof(T),
                                                Digits<T>::split, Digits<T>::average}...};

// By tutti_dtype.
constexpr auto kIntegerAverages =
    kAveragesOf<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>;

}  // namespace

PlainCall::PlainCall(const Call& call, int ranks) : ranks_(ranks), launch_(call.launch) {
  if (call.needs_staging) {
    input_ = std::make_unique_for_overwrite<std::byte[]>(launch_.input.size());
    std::ranges::copy(launch_.input, input_.get());
    launch_.input = {input_.get(), launch_.input.size()};
  }
  if (call.op != TUTTI_AVERAGE && call.op != TUTTI_SCALED_SUM) return;
  if (!is_float(call.dtype)) {
    widen_integers(call);
    return;
  }
  launch_.kernel = find_reduce_kernel(call.dtype, TUTTI_SUM);
  if (call.op == TUTTI_SCALED_SUM) {
    scale_input(call, call.scale);
  } else if (call.dtype == TUTTI_FLOAT16 || kDtypes[call.dtype].size == 1) {
    // Their sum would overflow where their average does not. A power of two changes no digit.
    scale_input(call, 1.0 / std::bit_ceil(static_cast<unsigned>(ranks)));
  }
}

void PlainCall::scale_input(const Call& call, double factor) {
  scaled_by_ = factor;
  input_ = std::make_unique_for_overwrite<std::byte[]>(launch_.input.size());
  scale(call.dtype, input_.get(), launch_.input, factor);
  launch_.input = {input_.get(), launch_.input.size()};
}

void PlainCall::widen_integers(const Call& call) {
  const IntegerAverage& integer = kIntegerAverages.at(call.dtype);
  const size_t input_bytes = launch_.input.size() * integer.growth;
  const size_t output_bytes = launch_.output.size() * integer.growth;
  input_ = std::make_unique_for_overwrite<std::byte[]>(input_bytes);
  output_ = std::make_unique_for_overwrite<std::byte[]>(output_bytes);
  integer.split(input_.get(), launch_.input.data(),
                launch_.input.size() / kDtypes[call.dtype].size);
  launch_.input = {input_.get(), input_bytes};
  launch_.output = {output_.get(), output_bytes};
  launch_.bytes *= integer.growth;
  launch_.kernel = find_reduce_kernel(TUTTI_INT64, TUTTI_SUM);
  if (launch_.tables == nullptr) return;
  tables_.assign(launch_.tables, launch_.tables + size_t{program::kTableCount} * ranks_);
  for (uint64_t& entry : tables_) entry *= integer.growth;
  launch_.tables = tables_.data();
}

void PlainCall::finish(const Call& call) const {
  if (call.op != TUTTI_AVERAGE) return;
  const std::span<std::byte> output = call.launch.output;
  std::byte* data = output.data();
  const double divisor = ranks_ * scaled_by_;
  if (!is_float(call.dtype)) {
    kIntegerAverages.at(call.dtype)
        .average(data, output_.get(), output.size() / kDtypes[call.dtype].size, ranks_);
  } else if (call.dtype == TUTTI_FLOAT32 || call.dtype == TUTTI_FLOAT64) {
    run_kernel(call.dtype == TUTTI_FLOAT32 ? divide<float> : divide<double>,
               {&data, 1, nullptr, 0, output.size(), &divisor});
  } else if (divisor != 1) {
    scale(call.dtype, data, output, 1 / divisor);
  }
}

}  // namespace tutti
