#pragma once

#include <exe_graph/runtime/exe_res_generation_context.h>
#include <tutti_cann.h>

#include <memory>
#include <string>
#include <vector>

namespace ge {

class KernelLaunchInfoImpl;
using KernelLaunchInfoImplPtr = std::unique_ptr<KernelLaunchInfoImpl>;

/// Describes one task, and launches nothing.
///
/// A bad argument to a factory gives an invalid object, and a move leaves one. Its numbers are
/// INT32_MAX, its strings null, its setters fail, and it serialises to no bytes.
class TUTTI_CANN_API KernelLaunchInfo {
 public:
  ~KernelLaunchInfo();
  KernelLaunchInfo(const KernelLaunchInfo& other);
  KernelLaunchInfo(KernelLaunchInfo&& other) noexcept;
  KernelLaunchInfo& operator=(const KernelLaunchInfo& other);
  KernelLaunchInfo& operator=(KernelLaunchInfo&& other) noexcept;

  static KernelLaunchInfo LoadFromData(const gert::ExeResGenerationContext* context,
                                       const std::vector<uint8_t>& data);
  static KernelLaunchInfo CreateAicpuKfcTask(const gert::ExeResGenerationContext* context,
                                             const char* so_name, const char* kernel_name);
  static KernelLaunchInfo CreateHcomRecordTask(const gert::ExeResGenerationContext* context,
                                               const char* group_name = "group");
  static KernelLaunchInfo CreateHcomWaitTask(const gert::ExeResGenerationContext* context,
                                             const char* group_name = "group");
  /// Of AI core and CCU tasks.
  static KernelLaunchInfo CreateFusionTask(const gert::ExeResGenerationContext* context,
                                           const std::vector<KernelLaunchInfo>& sub_tasks);
  static KernelLaunchInfo CreateCcuTask(const gert::ExeResGenerationContext* context,
                                        const std::vector<std::string>& groups);
  /// Tutti's own: an AI core task that runs a tutti_launch_function. `so_name` may be null.
  static KernelLaunchInfo CreateAiCoreTask(const gert::ExeResGenerationContext* context,
                                           const char* so_name, const char* kernel_name);

  std::vector<uint8_t> Serialize();

  uint32_t GetStreamId() const;
  void SetStreamId(uint32_t stream_id);
  /// For AI core and AICPU tasks.
  uint32_t GetBlockDim() const;
  graphStatus SetBlockDim(uint32_t block_dim);
  /// For AI core, AICPU and fusion tasks. The text is not parsed.
  const char* GetArgsFormat() const;
  graphStatus SetArgsFormat(const char* args_format);
  /// For AICPU tasks.
  const char* GetSoName() const;
  const char* GetKernelName() const;

 private:
  explicit KernelLaunchInfo(KernelLaunchInfoImplPtr impl);

  KernelLaunchInfoImplPtr impl_;
};

}  // namespace ge
