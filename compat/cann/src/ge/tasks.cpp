#include <graph/tutti_tasks.h>

#include <algorithm>

#include "acl/device.hpp"
#include "ge/common.hpp"
#include "hccl/communicator.hpp"

using namespace tutti::cann;

namespace ge {
namespace {

void check_callback(graphStatus status, const char* which, const char* node) {
  if (status == GRAPH_SUCCESS) return;
  fail_with(static_cast<int>(status), "the {} callback of node \"{}\" returned {}.", which, node,
            status);
}

}  // namespace

graphStatus TaskGenerator::Generate(gert::ExeResGenerationContext& context,
                                    KernelLaunchInfo compute, const RequestStreams& request_streams,
                                    const EditTasks& edit_tasks, SerializedTasks& tasks) {
  return graph_status([&] {
    const int64_t main_stream = context.GetStreamId();
    if (main_stream < 0 || main_stream >= kFirstSideStream) {
      fail_argument("the context's stream is {}, but must lie between 0 and {}.", main_stream,
                    kFirstSideStream - 1);
    }
    compute.SetStreamId(static_cast<uint32_t>(main_stream));
    SerializedTasks made{compute.Serialize()};
    if (made.front().empty()) fail_argument("the compute task is invalid.");
    if (request_streams) check_callback(request_streams(&context), "first", context.GetNodeName());

    std::vector<gert::StreamInfo> streams = context.GetAttachedStreamInfos();
    for (gert::StreamInfo& stream : streams) {
      const AscendString& key = stream.reuse_key.GetLength() != 0 ? stream.reuse_key : stream.name;
      const auto next = static_cast<int64_t>(kFirstSideStream + side_streams_.size());
      stream.stream_id = side_streams_.try_emplace(key, next).first->second;
      stream.is_valid = true;
    }
    context.SetAttachedStreamInfos(streams);

    if (edit_tasks) check_callback(edit_tasks(&context, made), "second", context.GetNodeName());
    for (const auto& task : made) {
      if (task.empty()) fail_argument("the second callback serialised an invalid task.");
    }
    tasks = std::move(made);
  });
}

graphStatus JoinTasks(const SerializedTasks& tasks, tutti_launch_list** list) {
  return graph_status([&] {
    required(list, "the place for the new list") = nullptr;
    std::vector<LaunchList> parsed;
    std::vector<tutti_launch> launches;
    launches.reserve(tasks.size());
    for (const auto& task : tasks) {
      launches.push_back(*tutti_launch_list_at(parsed.emplace_back(parse_one_task(task)).get(), 0));
    }
    *list = make_list(launches).release();
  });
}

graphStatus BindGroups(const gert::ExeResGenerationContext& context,
                       const std::vector<HcclComm>& comms, tutti_operator* op) {
  return graph_status([&] {
    const auto& attributes = context.GetStrAttrs();
    std::map<AscendString, std::shared_ptr<Communicator>> by_name;
    for (HcclComm handle : comms) {
      const auto comm = Communicator::of(handle);
      const AscendString name = comm->name().c_str();
      if (std::ranges::none_of(attributes, [&](const auto& a) { return a.second == name; })) {
        fail_argument("no attribute holds \"{}\". Set one to the name from HcclGetCommName.",
                      comm->name());
      }
      if (by_name.try_emplace(name, comm).first->second != comm) {
        fail_argument("two communicators are named \"{}\". Pass one rank's.", comm->name());
      }
    }
    for (const auto& [attribute, value] : attributes) {
      const auto named = by_name.find(value);
      if (named == by_name.end()) continue;
      check(tutti_operator_set_group(op, attribute.GetString(), named->second->native()));
    }
  });
}

graphStatus LaunchGraph(tutti_graph* graph, aclrtStream stream) {
  return graph_status(
      [&] { check(tutti_graph_launch(graph, nullptr, 0, Stream::of(stream)->native())); });
}

}  // namespace ge
