#include "fused/product.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/thread.hpp"
#include "fused/matrix_library.hpp"
#include "kernels/quantise.hpp"

namespace tutti::fused {
namespace {

struct Buffer {
  const char* name;
  const void* address;
  size_t elements;
};
enum : size_t { kA, kWeight, kBias, kOut, kGathered, kBuffers };

size_t weight_row(const tutti_product& p) { return p.transposed != 0 ? p.k : p.n; }

size_t checked_elements(size_t rows, size_t columns) {
  constexpr size_t kMost = size_t{1} << 48;
  if (columns != 0 && rows > kMost / columns) {
    fail_argument("a matrix of {} x {} is more than any memory holds.", rows, columns);
  }
  return rows * columns;
}

std::array<Buffer, kBuffers> buffers_of(const tutti_product& p, size_t out_rows,
                                        size_t gathered_rows) {
  const size_t weight =
      p.k * p.n == 0
          ? 0
          : checked_elements((p.transposed != 0 ? p.n : p.k) - 1, p.weight_stride) + weight_row(p);
  return {
      {{"a", p.a, checked_elements(p.m, p.k)},
       {"weight", p.weight, weight},
       {"bias", p.bias, p.bias != nullptr ? p.n : 0},
       {"out", p.out, checked_elements(out_rows, p.n)},
       {"gathered", p.gathered, p.gathered != nullptr ? checked_elements(gathered_rows, p.k) : 0}}};
}

bool overlap(const Buffer& one, const Buffer& other, size_t element) {
  const auto first = reinterpret_cast<uintptr_t>(one.address);
  const auto second = reinterpret_cast<uintptr_t>(other.address);
  return std::max(first, second) <
         std::min(first + one.elements * element, second + other.elements * element);
}

void repeat_row(void* to, const void* row, size_t row_bytes, size_t rows) {
  for (size_t i = 0; i < rows; ++i) {
    std::memcpy(static_cast<std::byte*>(to) + i * row_bytes, row, row_bytes);
  }
}

void widen_block(float* to, const void* from, tutti_dtype dtype, size_t rows, size_t columns,
                 size_t stride) {
  const auto load = find_converter(dtype).load;
  for (size_t i = 0; i < rows; ++i) {
    load(to + i * columns, static_cast<const std::byte*>(skip(from, i * stride, dtype)), columns,
         Into::replace);
  }
}

// Not every library or CPU multiplies 16-bit floats, so they are widened block by block. Large
// blocks make that a small share of the work. With few rows it is most of the work, and the
// weight's block should rather stay in cache.
void multiply_halves(const tutti_product& p, int cores) {
  constexpr size_t kBlock = 1024;
  constexpr size_t kFewRows = 16;
  const bool transposed = p.transposed != 0;
  const size_t weight_rows = p.m <= kFewRows ? 64 : kBlock;
  const size_t most_m = std::min(p.m, kBlock);
  const size_t most_k = std::min(p.k, transposed ? kBlock : weight_rows);
  const size_t most_n = std::min(p.n, transposed ? weight_rows : kBlock);
  const auto store = find_converter(p.dtype).store;
  struct Room : std::vector<float> {};
  auto& room = per_thread<Room>();
  room.resize(std::max(room.size(), most_m * most_k + most_k * most_n + most_m * most_n));
  float* const a = room.data();
  float* const b = a + most_m * most_k;
  float* const c = b + most_k * most_n;

  for (size_t row = 0; row < p.m; row += most_m) {
    const size_t m = std::min(most_m, p.m - row);
    for (size_t column = 0; column < p.n; column += most_n) {
      const size_t n = std::min(most_n, p.n - column);
      if (p.bias != nullptr) widen_block(c, skip(p.bias, column, p.dtype), p.dtype, m, n, 0);
      for (size_t depth = 0; depth < p.k; depth += most_k) {
        const size_t k = std::min(most_k, p.k - depth);
        if (column == 0 || k != p.k) {
          widen_block(a, skip(p.a, row * p.k + depth, p.dtype), p.dtype, m, k, p.k);
        }
        const size_t stride = p.weight_stride;
        if (row == 0 || k != p.k || n != p.n) {
          const size_t corner = transposed ? column * stride + depth : depth * stride + column;
          widen_block(b, skip(p.weight, corner, p.dtype), p.dtype, transposed ? n : k,
                      transposed ? k : n, stride);
        }
        MatrixLibrary::get().run({m, k, n, a, k, b, transposed ? k : n, transposed, c, n,
                                  depth != 0 || p.bias != nullptr},
                                 cores);
      }
      for (size_t i = 0; i < m; ++i) {
        store(static_cast<std::byte*>(skip(p.out, (row + i) * p.n + column, p.dtype)), c + i * n,
              n);
      }
    }
  }
}

}  // namespace

void Product::check(size_t out_rows, size_t gathered_rows) const {
  const tutti_product& p = operands;
  if (p.dtype != TUTTI_FLOAT32 && p.dtype != TUTTI_BFLOAT16 && p.dtype != TUTTI_FLOAT16) {
    fail(is_known(p.dtype) ? TUTTI_ERROR_UNSUPPORTED : TUTTI_ERROR_INVALID_ARGUMENT,
         "the type is {}, but must be float32, bfloat16 or float16.", name_of(p.dtype));
  }
  if (std::max({p.m, out_rows, p.k, p.n, p.weight_stride}) > MatrixLibrary::kMostExtent) {
    fail_argument("a matrix may have up to {} rows and columns. Was a number negative?",
                  MatrixLibrary::kMostExtent);
  }
  if (p.weight_stride < weight_row(p)) {
    fail_argument("weight_stride is {}, but the weight's rows have {} elements.", p.weight_stride,
                  weight_row(p));
  }
  if (p.gathered != nullptr && gathered_rows == 0 && p.m != 0) {
    fail_argument("`gathered` is set, but only all_gather_matmul gathers.");
  }
  const size_t element = kDtypes[p.dtype].size;
  const auto buffers = buffers_of(p, out_rows, gathered_rows);
  for (const Buffer& buffer : buffers) {
    if (buffer.elements == 0) continue;
    if (buffer.address == nullptr) fail_argument("`{}` is null.", buffer.name);
    if ((reinterpret_cast<uintptr_t>(buffer.address) & (element - 1)) != 0) {
      fail_argument("`{}` is not aligned to its {}-byte elements.", buffer.name, element);
    }
  }
  for (size_t output = kOut; output < kBuffers; ++output) {
    for (size_t other = 0; other < output; ++other) {
      if (!overlap(buffers[output], buffers[other], element)) continue;
      fail_argument("`{}` overlaps `{}`. Keep them apart.", buffers[output].name,
                    buffers[other].name);
    }
  }
  if (!users_multiply) MatrixLibrary::get();
}

void Product::relocate(size_t out_rows, size_t gathered_rows,
                       const std::function<void*(const void*, size_t)>& locate) {
  const auto buffers = buffers_of(operands, out_rows, gathered_rows);
  const auto moved = [&](size_t which) {
    const auto& [name, address, elements] = buffers[which];
    return elements != 0 ? locate(address, elements * kDtypes[operands.dtype].size) : nullptr;
  };
  operands.a = moved(kA);
  operands.weight = moved(kWeight);
  operands.bias = moved(kBias);
  operands.out = moved(kOut);
  operands.gathered = moved(kGathered);
  check(out_rows, gathered_rows);
}

tutti_product Product::part(const void* a, size_t rows, size_t first_column, size_t columns,
                            void* out) const {
  const tutti_product& p = operands;
  const size_t weight_offset = first_column * (p.transposed != 0 ? p.weight_stride : 1);
  return {.struct_size = sizeof p,
          .dtype = p.dtype,
          .transposed = p.transposed,
          .m = rows,
          .k = p.k,
          .n = columns,
          .a = a,
          .weight = skip(p.weight, weight_offset, p.dtype),
          .weight_stride = p.weight_stride,
          .bias = p.bias != nullptr ? skip(p.bias, first_column, p.dtype) : nullptr,
          .out = out};
}

void Product::multiply(const tutti_product& p, int cores) const {
  if (p.m == 0 || p.n == 0) return;
  const size_t row_bytes = p.n * kDtypes[p.dtype].size;
  if (p.k == 0) {
    if (p.bias != nullptr) return repeat_row(p.out, p.bias, row_bytes, p.m);
    std::memset(p.out, 0, p.m * row_bytes);
    return;
  }
  if (users_multiply) return users_multiply(&p);
  if (p.dtype != TUTTI_FLOAT32) return multiply_halves(p, cores);
  if (p.bias != nullptr) repeat_row(p.out, p.bias, row_bytes, p.m);
  MatrixLibrary::get().run(
      {p.m, p.k, p.n, static_cast<const float*>(p.a), p.k, static_cast<const float*>(p.weight),
       p.weight_stride, p.transposed != 0, static_cast<float*>(p.out), p.n, p.bias != nullptr},
      cores);
}

}  // namespace tutti::fused
