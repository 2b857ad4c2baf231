#include "fused/pipeline.hpp"

namespace tutti::fused {
namespace {

void outwait(Communicator& communicator, Request& request) {
  try {
    communicator.wait(request);
  } catch (const Error&) {
    return;  // it has ended, and the first failure is the one to report
  }
}

}  // namespace

void Pipeline::run(Communicator& communicator) const {
  std::vector<std::shared_ptr<Request>> under_way(phases * (lag + 1));
  const auto request = [&](size_t phase, size_t chunk) -> auto& {
    return under_way[phase * (lag + 1) + chunk % (lag + 1)];
  };
  try {
    for (size_t step = 0; step < chunks + phases * lag; ++step) {
      for (size_t phase = 0; phase <= phases && phase * lag <= step; ++phase) {
        const size_t chunk = step - phase * lag;
        if (chunk >= chunks) continue;
        if (phase == 1 && chunk == 0 && meanwhile) meanwhile();
        if (phase != 0) communicator.wait(*request(phase - 1, chunk));
        if (phase == phases) {
          finish(chunk);
        } else {
          request(phase, chunk) = start(phase, chunk);
        }
      }
    }
  } catch (...) {
    for (const auto& started : under_way) {
      if (started) outwait(communicator, *started);
    }
    throw;
  }
}

}  // namespace tutti::fused
