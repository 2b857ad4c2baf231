// Builds a MatmulAllReduce task list and saves it; or loads one, and runs it on every rank with the
// kernel of matmul_kernel.c.
//
//   c++ matmul_all_reduce.cpp $(pkg-config --cflags --libs tutti-cann) -o matmul_all_reduce
//   ./matmul_all_reduce aicpu tasks.bin      # or: ccu
//   tutti run -n 4 -- ./matmul_all_reduce run tasks.bin ./libmatmul_kernel.so
#include <atb/comm.h>
#include <graph/tutti_tasks.h>
#include <hccl/hccl.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>

#include "matmul_callbacks.hpp"
#include "matmul_tiling.h"

namespace {

// Success is 0 in every interface.
template <class Status>
void check(Status status) {
  if (status != 0) throw std::runtime_error(aclGetRecentErrMsg());
}

void save(bool on_ccu, const char* path) {
  matmul::Context context;
  context.SetNodeName("MatmulAllReduce");
  context.SetIrInputsNum(3);
  context.SetIrOutputsNum(1);
  context.SetIntAttrVal("tvm_blockdim", 3);
  auto kernel = ge::KernelLaunchInfo::CreateAiCoreTask(&context, "kernels", "matmul_all_reduce");
  check(kernel.SetBlockDim(4));
  check(kernel.SetArgsFormat("{i0*}{i1*}{i2*}{o0*}{ws*}{t}"));

  matmul::Tasks tasks;
  check(ge::TaskGenerator().Generate(
      context, kernel, on_ccu ? matmul::request_ccu_stream : matmul::request_aicpu_stream,
      on_ccu ? matmul::make_ccu_tasks : matmul::make_aicpu_tasks, tasks));

  tutti_launch_list* list = nullptr;
  const void* bytes = nullptr;
  size_t size = 0;
  check(ge::JoinTasks(tasks, &list));
  check(tutti_launch_list_serialize(list, &bytes, &size));
  std::ofstream file(path, std::ios::binary);
  file.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(size)).flush();
  check(tutti_launch_list_destroy(list));
  if (!file) throw std::runtime_error(std::string("cannot write ") + path);
}

tutti_launch_list* load(const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::string("cannot read ") + path);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  tutti_launch_list* list = nullptr;
  check(tutti_launch_list_parse(bytes.data(), bytes.size(), &list));
  return list;
}

constexpr matmul_tiling kTiling{101, 24, 40, 8};

// Small whole numbers, so that every sum is exact.
struct Matrix {
  Matrix(size_t rows, size_t columns, size_t seed)
      : shape{static_cast<int64_t>(rows), static_cast<int64_t>(columns)}, values(rows * columns) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = (i * i + 7 * seed) % 23;
  }
  tutti_operand operand() { return {values.data(), shape, 2, TUTTI_FLOAT32}; }

  int64_t shape[2];
  std::vector<float> values;
};

Matrix x_of(int rank) { return {kTiling.rows, kTiling.depth, 2U * rank}; }
Matrix w_of(int rank) { return {kTiling.depth, kTiling.columns, 2U * rank + 1}; }

size_t count_right(const Matrix& y, const Matrix& bias, int ranks) {
  std::vector<float> sums(y.values.size());
  for (int rank = 0; rank < ranks; ++rank) {
    const Matrix x = x_of(rank), w = w_of(rank);
    for (size_t i = 0; i < sums.size(); ++i) {
      const size_t row = i / kTiling.columns, column = i % kTiling.columns;
      for (size_t k = 0; k < kTiling.depth; ++k) {
        sums[i] += x.values[row * kTiling.depth + k] * w.values[k * kTiling.columns + column];
      }
    }
  }
  size_t right = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    right += y.values[i] == sums[i] + bias.values[i % kTiling.columns];
  }
  return right;
}

int number_from(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

bool run(const char* path, const char* kernel_library) {
  const int rank = number_from("RANK", 0), ranks = number_from("WORLD_SIZE", 1);
  tutti_launch_list* list = load(path);
  char name[COMM_NAME_MAX_LENGTH];
  HcclComm comm = atb::Comm::CreateHcclComm(rank, 0, ranks, name);
  check(comm == nullptr);
  matmul::Context context;
  context.SetStrAttrVal("group", name);

  Matrix x = x_of(rank), w = w_of(rank), bias(1, kTiling.columns, 3);
  Matrix y(kTiling.rows, kTiling.columns, 0);
  std::vector<float> workspace(y.values.size());
  tutti_operator* op = nullptr;
  check(tutti_operator_create("MatmulAllReduce", &op));
  for (const tutti_operand& input : {x.operand(), w.operand(), bias.operand()}) {
    check(tutti_operator_add_input(op, &input, 1));
  }
  const tutti_operand output = y.operand();
  check(tutti_operator_add_output(op, &output, 1));
  check(tutti_operator_add_workspace(op, workspace.data(), workspace.size() * sizeof(float)));
  check(tutti_operator_set_tiling(op, &kTiling, sizeof kTiling));
  check(ge::BindGroups(context, {comm}, op));
  // The file only names a library. Which one is opened, if any, is our choice.
  check(tutti_operator_load_library(op, "kernels", kernel_library));

  tutti_graph* graph = nullptr;
  check(tutti_graph_create("layer", &graph));
  check(tutti_graph_add_launches(graph, list, op, nullptr));
  check(tutti_operator_destroy(op));
  check(tutti_launch_list_destroy(list));
  check(ge::LaunchGraph(graph, nullptr));
  check(aclrtSynchronizeStream(nullptr));
  check(tutti_graph_destroy(graph));
  check(HcclCommDestroy(comm));

  const size_t right = count_right(y, bias, ranks);
  std::printf("rank %d of %d: %zu of %zu values are right\n", rank, ranks, right, y.values.size());
  return right == y.values.size();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "run" && argc == 4) return run(argv[2], argv[3]) ? 0 : 1;
  if ((mode != "aicpu" && mode != "ccu") || argc != 3) {
    throw std::runtime_error("usage: matmul_all_reduce aicpu|ccu FILE, or run FILE KERNEL_LIBRARY");
  }
  save(mode == "ccu", argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
