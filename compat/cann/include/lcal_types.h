#pragma once

#include <comm_args.h>
#include <hccl.h>

namespace Lcal {

constexpr int LCAL_SUCCESS = 0;
constexpr int LCAL_ERROR_NOT_INITIALIZED = -1;
constexpr int LCAL_ERROR_MKIRT = -2;
constexpr int LCAL_ERROR_PARA_CHECK_FAIL = -3;
constexpr int LCAL_ERROR_INTERNAL = -4;
constexpr int LCAL_ERROR_TIMEOUT = -5;
constexpr int LCAL_ERROR_OUT_OF_MEMORY = -6;
constexpr int LCAL_ERROR_NOT_FOUND = -7;

constexpr int LCAL_COMM_BUFFER_SIZE = 200;  // MB

enum class LcalType {
  ALL_REDUCE = 1,
  REDUCE_SCATTER,
  ALL_GATHER,
  BROADCAST,
  ALL2ALL,
  SEND = 9,
  RECV,
  ALL2ALL_V_C,
  GATHER,
  PURE_MATMUL = 101,
  MATMUL_ALL_REDUCE,
  MATMUL_REDUCE_SCATTER,
  ALL_GATHER_MATMUL,
  ALL_GATHER_MATMUL_V2,
  ALL_GATHER_MATMUL_REDUCE_SCATTER = 111,
};

}  // namespace Lcal
