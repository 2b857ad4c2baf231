#include "comm/calls/plain_call.hpp"

#include <cstring>

#include "kernels/float_environment.hpp"
#include "kernels/quantise.hpp"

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

void divide_doubles(std::span<std::byte> data, double divisor) {
  for (size_t i = 0; i < data.size() / sizeof(double); ++i) {
    set_element(data.data(), i, element<double>(data.data(), i) / divisor);
  }
}

// By way of a tile, since the caller's floats need not be aligned.
void divide_floats(std::span<std::byte> data, float divisor) {
  const Converter floats = find_converter(TUTTI_FLOAT32);
  std::array<float, 2048> tile;
  for (size_t at = 0; at < data.size(); at += sizeof tile) {
    const size_t count = std::min(sizeof tile, data.size() - at) / sizeof(float);
    floats.load(tile.data(), &data[at], count, Into::replace);
    divide(tile.data(), count, divisor);
    floats.store(&data[at], tile.data(), count);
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

PlainCall::PlainCall(const Call& call, int ranks)
    : ranks_(ranks),
      terms_(call.terms != 0 ? call.terms : ranks),
      dtype_(call.dtype),
      op_(call.op),
      launch_(call.launch) {
  if (call.needs_staging) {
    input_ = std::make_unique_for_overwrite<std::byte[]>(launch_.input.size());
    std::ranges::copy(launch_.input, input_.get());
    launch_.input = {input_.get(), launch_.input.size()};
  }
  if (call.op == TUTTI_AVERAGE || call.op == TUTTI_SCALED_SUM) make_sum(call);
}

void PlainCall::make_sum(const Call& call) {
  const DefaultFloatModes modes;
  const std::byte* input = launch_.input.data();
  const size_t count = launch_.input.size() / kDtypes[call.dtype].size;
  // A narrow float's average stays one, since it must be divided before it is rounded.
  if (call.op == TUTTI_SCALED_SUM || !is_narrow_float(call.dtype)) op_ = TUTTI_SUM;
  if (call.op == TUTTI_SCALED_SUM) {
    if (is_narrow_float(call.dtype)) {
      widen(TUTTI_FLOAT32, sizeof(float) / kDtypes[call.dtype].size);
      find_converter(call.dtype)
          .load(reinterpret_cast<float*>(input_.get()), input, count, Into::replace);
      input = input_.get();
    } else {
      input_ = std::make_unique_for_overwrite<std::byte[]>(launch_.input.size());
      launch_.input = {input_.get(), launch_.input.size()};
    }
    std::byte* scaled = input_.get();
    find_reduce_kernel(dtype_, call.op)({&scaled, 1, &input, 1, launch_.input.size(), &call.scale});
  } else if (!is_float(call.dtype)) {
    widen(TUTTI_INT64, kIntegerAverages.at(call.dtype).growth);
    kIntegerAverages.at(call.dtype).split(input_.get(), input, count);
  }
  launch_.kernel = find_reduce_kernel(dtype_, TUTTI_SUM);
}

void PlainCall::widen(tutti_dtype dtype, size_t growth) {
  const size_t input_bytes = launch_.input.size() * growth;
  const size_t output_bytes = launch_.output.size() * growth;
  input_ = std::make_unique_for_overwrite<std::byte[]>(input_bytes);
  output_ = std::make_unique_for_overwrite<std::byte[]>(output_bytes);
  launch_.input = {input_.get(), input_bytes};
  launch_.output = {output_.get(), output_bytes};
  launch_.bytes *= growth;
  dtype_ = dtype;
  if (launch_.tables == nullptr) return;
  tables_.assign(launch_.tables, launch_.tables + size_t{program::kTableCount} * ranks_);
  for (uint64_t& entry : tables_) entry *= growth;
  launch_.tables = tables_.data();
}

void PlainCall::finish(const Call& call) const {
  if (op_ == call.op) return;
  const DefaultFloatModes modes;
  const std::span<std::byte> output = call.launch.output;
  const std::byte* sums = launch_.output.data();
  const size_t count = output.size() / kDtypes[call.dtype].size;
  if (call.op == TUTTI_SCALED_SUM) {
    if (dtype_ == call.dtype) return;
    find_converter(call.dtype).store(output.data(), reinterpret_cast<const float*>(sums), count);
  } else if (!is_float(call.dtype)) {
    kIntegerAverages.at(call.dtype).average(output.data(), sums, count, terms_);
  } else if (call.dtype == TUTTI_FLOAT64) {
    divide_doubles(output, terms_);
  } else {
    divide_floats(output, static_cast<float>(terms_));
  }
}

}  // namespace tutti
