#pragma once

#include "kernels/copy_tuner.hpp"

namespace tutti {

class CopyPool;

/// Runs the engine's long copies and reductions, each in the way that suits where its bytes go.
class Mover {
 public:
  /// A shorter job is not worth a choice.
  static constexpr size_t kLeastBytes = CopyTuner::kLeastBytes;

  /// Whose caches a job involves, in rising order of what matters most.
  enum class Traffic : uint8_t {
    local,
    from_peer,
    to_peer,     ///< into a peer's buffer
    past_cache,  ///< into an output too large to stay there
    to_staging,  ///< for peers to read
  };

  /// `staging` forces a method if it is set. The one in use is kept in `shown`.
  Mover(std::optional<CopyMethod> staging, std::atomic<uint8_t>& shown);

  /// Lets `pool` share the jobs that follow, or nobody if it is null.
  void spread_over(CopyPool* pool) { pool_ = pool; }

  /// As memmove.
  void copy(Traffic traffic, std::byte* to, const std::byte* from, size_t bytes);
  /// The first `outputs` of the job have that traffic, and any others are local.
  void reduce(Traffic traffic, size_t outputs, ReduceKernel kernel, const ReduceJob& job);

 private:
  CopyPool* pool_ = nullptr;
  CopyTuner reads_{CopyTuner::kForReading};
  CopyTuner writes_;
  CopyTuner stagings_;
  CopyTuner reductions_to_peers_;
  CopyTuner reductions_to_staging_;
};

}  // namespace tutti
