#pragma once

#include <cstdint>
#include <string>

namespace tutti::fused {

/// c = a * b, or c += a * b, in float32 and in rows. No extent is 0.
struct Gemm {
  size_t m, k, n;
  const float* a;
  size_t a_stride;
  const float* b;
  size_t b_stride;
  bool b_transposed;
  float* c;
  size_t c_stride;
  bool accumulates;
};

/// oneDNN or a BLAS, loaded on first use, so that nobody else needs it installed. Only the function
/// whose signature all their versions share is used, which spares the build their headers too.
class MatrixLibrary {
 public:
  /// A BLAS counts in 32 bits.
  static constexpr size_t kMostExtent = INT32_MAX;

  /// Throws if there is none, and then tries again next time.
  static const MatrixLibrary& get();

  const std::string& name() const { return name_; }
  /// Keeps to `cores` threads if that is not 0 and the library is threaded by OpenMP.
  void run(const Gemm& gemm, int cores) const;

 private:
  MatrixLibrary();
  /// Returns why it cannot, or nothing.
  std::string load(const std::string& file);

  std::string name_;
  int (*dnnl_sgemm_)(char, char, int64_t, int64_t, int64_t, float, const float*, int64_t,
                     const float*, int64_t, float, float*, int64_t) = nullptr;
  void (*cblas_sgemm_)(int, int, int, int, int, int, float, const float*, int, const float*, int,
                       float, float*, int) = nullptr;
  int (*get_threads_)() = nullptr;
  void (*set_threads_)(int) = nullptr;
};

}  // namespace tutti::fused
