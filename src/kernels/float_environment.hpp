#pragma once

#include <cstdint>

#include "kernels/reduce.hpp"

namespace tutti {
namespace float_environment {

// The control register's bits that change results: the rounding mode, and flushing of subnormals.
#if defined(__x86_64__)
inline constexpr uint64_t kModes = 0xe040;
inline uint64_t read() { return __builtin_ia32_stmxcsr(); }
inline void write(uint64_t bits) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(bits)); }
#elif defined(__aarch64__)
inline constexpr uint64_t kModes = 0x1c80000;
inline uint64_t read() {
  uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
inline void write(uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
inline constexpr uint64_t kModes = 0;
inline uint64_t read() { return 0; }
inline void write(uint64_t /*bits*/) {}
#endif

}  // namespace float_environment

/// While it lives, this thread rounds to nearest and has subnormals.
class DefaultFloatModes {
 public:
  DefaultFloatModes() {
    if (callers_ != 0) float_environment::write(float_environment::read() & ~callers_);
  }
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  ~DefaultFloatModes() {
    if (callers_ != 0) float_environment::write(float_environment::read() | callers_);
  }

 private:
  uint64_t callers_ = float_environment::read() & float_environment::kModes;
};

/// Runs a kernel with the default rounding and with subnormals, whatever this thread has set:
/// otherwise a result's bits would depend on which rank, or which thread, reduced it.
inline void run_kernel(ReduceKernel kernel, const ReduceJob& job) {
  const uint64_t callers = float_environment::read();
  if ((callers & float_environment::kModes) == 0) [[likely]] {
    return kernel(job);
  }
  float_environment::write(callers & ~float_environment::kModes);
  kernel(job);
  float_environment::write(callers);
}

}  // namespace tutti
