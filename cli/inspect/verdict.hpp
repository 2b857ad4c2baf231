#pragma once

#include "inspect/survey.hpp"

namespace tutti::cli {

/// Works out each rank's open calls and whom they wait for, and each communicator's verdict.
void judge_job(JobView& job);

/// Between two of the recorder's times, which may be any numbers. Never negative.
inline double seconds_from(uint64_t start, uint64_t end) {
  return static_cast<double>(std::max<int64_t>(0, static_cast<int64_t>(end - start))) / 1e9;
}

}  // namespace tutti::cli
