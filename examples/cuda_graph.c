/* Captures an all-reduce of device memory in a CUDA graph, and replays it. Ranks may share a GPU.
 *
 *   cc cuda_graph.c $(pkg-config --cflags --libs tutti) -I/usr/local/cuda/include \
 *      -L/usr/local/cuda/lib64 -lcudart -o cuda_graph
 *   tutti run -n 2 -- ./cuda_graph
 */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti/cuda.h>

enum { COUNT = 10000, REPLAYS = 3 };

static void stop(const char* reason) {
  fprintf(stderr, "%s\n", reason);
  exit(EXIT_FAILURE);
}

static void check(tutti_status status) {
  if (status != TUTTI_OK) stop(tutti_last_error());
}

static void check_cuda(cudaError_t error) {
  if (error != cudaSuccess) stop(cudaGetErrorString(error));
}

int main(void) {
  check(tutti_cuda_check());
  tutti_comm* comm = NULL;
  check(tutti_comm_init(&comm));
  const int rank = tutti_comm_rank(comm);
  const int size = tutti_comm_size(comm);

  int devices = 0;
  check_cuda(cudaGetDeviceCount(&devices));
  check_cuda(cudaSetDevice(rank % devices));
  check(tutti_comm_attach_cuda(comm));

  static float values[COUNT];
  void* data = NULL;
  cudaStream_t cuda_stream = NULL;
  tutti_stream* stream = NULL;
  check_cuda(cudaMalloc(&data, sizeof values));
  check_cuda(cudaStreamCreateWithFlags(&cuda_stream, cudaStreamNonBlocking));
  check(tutti_stream_from_cuda(cuda_stream, &stream));

  cudaGraph_t graph = NULL;
  cudaGraphExec_t replay = NULL;
  check_cuda(cudaStreamBeginCapture(cuda_stream, cudaStreamCaptureModeGlobal));
  check(tutti_all_reduce(comm, data, data, COUNT, TUTTI_FLOAT32, TUTTI_SUM, stream));
  check_cuda(cudaStreamEndCapture(cuda_stream, &graph));
  check_cuda(cudaGraphInstantiateWithFlags(&replay, graph, 0));

  const int sum_of_ranks = size * (size - 1) / 2;
  int wrong = 0;
  for (int round = 0; round < REPLAYS; ++round) {
    for (int i = 0; i < COUNT; ++i) values[i] = (float)(i + round + rank);
    check(tutti_stream_copy(stream, data, values, sizeof values));
    check_cuda(cudaGraphLaunch(replay, cuda_stream));
    check(tutti_stream_copy(stream, values, data, sizeof values));
    check(tutti_stream_synchronize(stream)); /* unlike CUDA's, it tells of a failed call */
    for (int i = 0; i < COUNT; ++i)
      wrong += values[i] != (float)((i + round) * size + sum_of_ranks);
  }
  printf("rank %d of %d: %d sums are wrong\n", rank, size, wrong);

  check_cuda(cudaGraphExecDestroy(replay));
  check_cuda(cudaGraphDestroy(graph));
  check(tutti_stream_destroy(stream));
  check(tutti_comm_destroy(comm));
  check_cuda(cudaStreamDestroy(cuda_stream));
  check_cuda(cudaFree(data));
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
