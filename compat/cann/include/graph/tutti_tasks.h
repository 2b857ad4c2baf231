// Tutti's own, in place of a graph compiler: it calls an operator's two callbacks, and hands the
// tasks that they make to tutti/launch.h. See docs/cann.md.
#pragma once

#include <acl/acl.h>
#include <graph/kernel_launch_info.h>
#include <hccl/hccl_types.h>
#include <tutti/launch.h>

#include <functional>

namespace ge {

using SerializedTasks = std::vector<std::vector<uint8_t>>;

/// Operators that go through one generator share the side streams that they request alike.
class TUTTI_CANN_API TaskGenerator {
 public:
  using RequestStreams = std::function<graphStatus(gert::ExeResGenerationContext*)>;
  using EditTasks = std::function<graphStatus(const gert::ExeResGenerationContext*,
                                              std::vector<std::vector<uint8_t>>&)>;

  /// Side streams count from here, so the context's own lies below.
  enum : uint32_t { kFirstSideStream = 65536 };

  /// Calls `request_streams`, gives the streams their ids, and calls `edit_tasks` with `compute` on
  /// the context's stream. Either callback may be empty. After a failure `tasks` is as it was.
  graphStatus Generate(gert::ExeResGenerationContext& context, KernelLaunchInfo compute,
                       const RequestStreams& request_streams, const EditTasks& edit_tasks,
                       SerializedTasks& tasks);

 private:
  std::map<AscendString, int64_t> side_streams_;
};

/// Makes one list of the tasks, which tutti_launch_list_destroy frees.
TUTTI_CANN_API graphStatus JoinTasks(const SerializedTasks& tasks, tutti_launch_list** list);

/// Each string attribute whose value is the name of one of `comms`, which are this rank's, becomes
/// a group of `op`. Each communicator must be named by some attribute.
TUTTI_CANN_API graphStatus BindGroups(const gert::ExeResGenerationContext& context,
                                      const std::vector<HcclComm>& comms, tutti_operator* op);

/// Queues the graph as one task. A null stream is the device's default one.
TUTTI_CANN_API graphStatus LaunchGraph(tutti_graph* graph, aclrtStream stream);

}  // namespace ge
