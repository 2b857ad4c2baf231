#include "fused/matrix_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace tutti::fused {
namespace {

// oneDNN comes first: it is level with OpenBLAS on large products, and far ahead on single rows.
// Debian 13 has a name of its own for it, and the one without a number finds any other release.
constexpr const char* kKnownFiles[] = {"libdnnl.so.3",  "libdnnl.so.3.6",   "libdnnl.so.2",
                                       "libdnnl.so",    "libopenblas.so.0", "libmkl_rt.so.2",
                                       "libcblas.so.3", "libblas.so.3"};

constexpr int kCblasRowMajor = 101;
constexpr int kCblasNoTrans = 111;
constexpr int kCblasTrans = 112;

template <class Function>
bool find(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  return function != nullptr;
}

}  // namespace

const MatrixLibrary& MatrixLibrary::get() {
  // Never destroyed, since a stream may still multiply while the process exits.
  static const auto* const library = new MatrixLibrary;
  return *library;
}

MatrixLibrary::MatrixLibrary() {
  constexpr const char* kRemedy =
      "Install oneDNN (on Debian and Ubuntu: libdnnl-dev; on conda-forge: onednn) or OpenBLAS, or "
      "set TUTTI_MATMUL_LIBRARY to the file of either, or of another CBLAS.";
  if (const std::string chosen = environment("TUTTI_MATMUL_LIBRARY"); !chosen.empty()) {
    const std::string cause = load(chosen);
    if (cause.empty()) return;
    fail(TUTTI_ERROR_UNSUPPORTED, "TUTTI_MATMUL_LIBRARY names no matrix library: {}. {}", cause,
         kRemedy);
  }
  for (const char* file : kKnownFiles) {
    if (load(file).empty()) return;
  }
  fail(TUTTI_ERROR_UNSUPPORTED, "matrix products need a library, and none is installed. {}",
       kRemedy);
}

std::string MatrixLibrary::load(const std::string& file) {
  // Local, so that its symbols never stand in for those of another copy, such as PyTorch's.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return dlerror();
  if (!find(library, "dnnl_sgemm", dnnl_sgemm_) && !find(library, "cblas_sgemm", cblas_sgemm_)) {
    dlclose(library);
    return file + " has neither dnnl_sgemm nor cblas_sgemm";
  }
  name_ = file;
  // A user who has chosen the number of threads gets it.
  if (environment("OMP_NUM_THREADS").empty() &&
      find(library, "omp_get_max_threads", get_threads_)) {
    find(library, "omp_set_num_threads", set_threads_);
  }
  return {};
}

void MatrixLibrary::run(const Gemm& g, int cores) const {
  // OpenMP keeps the number for each calling thread, so no other is affected.
  const int usual = set_threads_ != nullptr && cores != 0 ? get_threads_() : 0;
  if (usual > cores) set_threads_(cores);
  const float beta = g.accumulates ? 1 : 0;
  int status = 0;
  if (dnnl_sgemm_ != nullptr) {
    status = dnnl_sgemm_('N', g.b_transposed ? 'T' : 'N', g.m, g.n, g.k, 1, g.a, g.a_stride, g.b,
                         g.b_stride, beta, g.c, g.c_stride);
  } else {
    cblas_sgemm_(kCblasRowMajor, kCblasNoTrans, g.b_transposed ? kCblasTrans : kCblasNoTrans, g.m,
                 g.n, g.k, 1, g.a, g.a_stride, g.b, g.b_stride, beta, g.c, g.c_stride);
  }
  if (usual > cores) set_threads_(usual);
  if (status != 0) {
    fail(TUTTI_ERROR_RESOURCES, "{} failed with status {}. Most likely memory ran out.", name_,
         status);
  }
}

}  // namespace tutti::fused
