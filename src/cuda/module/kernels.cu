// The kernels, for a GPU.

#include "cuda/device/convert.hpp"
#include "cuda/device/move_messages.hpp"
#include "cuda/device/quantise.hpp"
#include "cuda/device/run_program.hpp"
#include "cuda/module/kernels.hpp"

namespace tutti::cuda {

extern __shared__ Piece shared_memory[];

// Without __grid_constant__, indexing an argument would copy all of it to each thread's stack.

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    program_kernel(const __grid_constant__ ProgramLaunch launch) {
  run_program(launch, reinterpret_cast<std::byte*>(shared_memory));
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    message_kernel(const __grid_constant__ MessageLaunch launch) {
  move_messages(launch, reinterpret_cast<std::byte*>(shared_memory));
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    quantise_kernel(const __grid_constant__ QuantiseLaunch launch) {
  quantise(launch, nullptr);
}

__global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    convert_kernel(const __grid_constant__ ConvertLaunch launch) {
  convert(launch);
}

const void* entry_of(Kernel kernel) {
  if (kernel == Kernel::program) return reinterpret_cast<const void*>(program_kernel);
  if (kernel == Kernel::messages) return reinterpret_cast<const void*>(message_kernel);
  if (kernel == Kernel::convert) return reinterpret_cast<const void*>(convert_kernel);
  return reinterpret_cast<const void*>(quantise_kernel);
}

}  // namespace tutti::cuda
