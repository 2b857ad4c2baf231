#include <graph/kernel_launch_info.h>

#include "ge/common.hpp"

using namespace tutti::cann;

namespace ge {

// A native description, which cannot change, and the fields that have setters.
class KernelLaunchInfoImpl {
 public:
  explicit KernelLaunchInfoImpl(LaunchList list)
      : list_(std::move(list)), launch_(*tutti_launch_list_at(list_.get(), 0)) {}

  const tutti_launch& launch() const { return launch_; }
  void set_stream(uint32_t stream) { launch_.stream = stream; }

  void set_block_dim(uint32_t block_dim) {
    if (!runs_function()) fail_argument("only AI core and AICPU tasks have a block dim.");
    launch_.block_dim = block_dim;
  }

  void set_format(const char* format) {
    if (!runs_function() && launch_.kind != TUTTI_LAUNCH_FUSION) {
      fail_argument("only AI core, AICPU and fusion tasks have an args format.");
    }
    tutti_launch changed = launch_;
    changed.args_format = &required(format, "args_format");
    // The first list stays, since callers may hold its names.
    formatted_ = make_list({&changed, 1});
    launch_.args_format = tutti_launch_list_at(formatted_.get(), 0)->args_format;
  }

 private:
  bool runs_function() const {
    return launch_.kind == TUTTI_LAUNCH_COMPUTE || launch_.kind == TUTTI_LAUNCH_SERVER;
  }

  std::shared_ptr<const tutti_launch_list> list_;
  std::shared_ptr<const tutti_launch_list> formatted_;
  tutti_launch launch_;
};

namespace {

using Context = gert::ExeResGenerationContext;

KernelLaunchInfoImplPtr from_list(const Context* context, const auto& make) {
  return or_empty([&] {
    required(context, "the context");
    return std::make_unique<KernelLaunchInfoImpl>(make());
  });
}

LaunchList list_of(tutti_launch launch) {
  launch.struct_size = sizeof launch;
  return make_list({&launch, 1});
}

KernelLaunchInfoImplPtr on_group(const Context* context, tutti_launch_kind kind, const char* name) {
  return from_list(context,
                   [&] { return list_of({.kind = kind, .groups = &name, .group_count = 1}); });
}

KernelLaunchInfoImpl& valid(const KernelLaunchInfoImplPtr& impl) {
  if (!impl) fail_argument("the task is invalid: it was moved from, or could not be made.");
  return *impl;
}

bool is_aicpu(const KernelLaunchInfoImplPtr& impl) {
  return impl && impl->launch().kind == TUTTI_LAUNCH_SERVER;
}

}  // namespace

KernelLaunchInfo::KernelLaunchInfo(KernelLaunchInfoImplPtr impl) : impl_(std::move(impl)) {}
KernelLaunchInfo::~KernelLaunchInfo() = default;
KernelLaunchInfo::KernelLaunchInfo(KernelLaunchInfo&& other) noexcept = default;
KernelLaunchInfo& KernelLaunchInfo::operator=(KernelLaunchInfo&& other) noexcept = default;

KernelLaunchInfo::KernelLaunchInfo(const KernelLaunchInfo& other) : impl_(copy_of(other.impl_)) {}

KernelLaunchInfo& KernelLaunchInfo::operator=(const KernelLaunchInfo& other) {
  if (this != &other) impl_ = copy_of(other.impl_);
  return *this;
}

KernelLaunchInfo KernelLaunchInfo::LoadFromData(const Context* context,
                                                const std::vector<uint8_t>& data) {
  return KernelLaunchInfo(from_list(context, [&] { return parse_one_task(data); }));
}

KernelLaunchInfo KernelLaunchInfo::CreateAiCoreTask(const Context* context, const char* so_name,
                                                    const char* kernel_name) {
  return KernelLaunchInfo(from_list(context, [&] {
    return list_of({.kind = TUTTI_LAUNCH_COMPUTE, .library = so_name, .symbol = kernel_name});
  }));
}

KernelLaunchInfo KernelLaunchInfo::CreateAicpuKfcTask(const Context* context, const char* so_name,
                                                      const char* kernel_name) {
  return KernelLaunchInfo(from_list(context, [&] {
    return list_of({.kind = TUTTI_LAUNCH_SERVER,
                    .library = &required(so_name, "so_name"),
                    .symbol = &required(kernel_name, "kernel_name")});
  }));
}

KernelLaunchInfo KernelLaunchInfo::CreateHcomRecordTask(const Context* context,
                                                        const char* group_name) {
  return KernelLaunchInfo(on_group(context, TUTTI_LAUNCH_RECORD, group_name));
}

KernelLaunchInfo KernelLaunchInfo::CreateHcomWaitTask(const Context* context,
                                                      const char* group_name) {
  return KernelLaunchInfo(on_group(context, TUTTI_LAUNCH_WAIT, group_name));
}

KernelLaunchInfo KernelLaunchInfo::CreateFusionTask(
    const Context* context, const std::vector<KernelLaunchInfo>& sub_tasks) {
  return KernelLaunchInfo(from_list(context, [&] {
    std::vector<tutti_launch> parts;
    for (const KernelLaunchInfo& task : sub_tasks) {
      const tutti_launch_kind kind = parts.emplace_back(valid(task.impl_).launch()).kind;
      if (kind != TUTTI_LAUNCH_COMPUTE && kind != TUTTI_LAUNCH_PROGRAM) {
        fail_argument("sub-task {} is neither an AI core nor a CCU task.", parts.size() - 1);
      }
    }
    return list_of(
        {.kind = TUTTI_LAUNCH_FUSION, .parts = parts.data(), .part_count = parts.size()});
  }));
}

KernelLaunchInfo KernelLaunchInfo::CreateCcuTask(const Context* context,
                                                 const std::vector<std::string>& groups) {
  return KernelLaunchInfo(from_list(context, [&] {
    std::vector<const char*> names;
    names.reserve(groups.size());
    for (const std::string& group : groups) names.push_back(group.c_str());
    return list_of(
        {.kind = TUTTI_LAUNCH_PROGRAM, .groups = names.data(), .group_count = names.size()});
  }));
}

std::vector<uint8_t> KernelLaunchInfo::Serialize() {
  return or_empty([&] {
    const LaunchList list = list_of(valid(impl_).launch());
    const void* bytes = nullptr;
    size_t size = 0;
    check(tutti_launch_list_serialize(list.get(), &bytes, &size));
    const auto* first = static_cast<const uint8_t*>(bytes);
    return std::vector<uint8_t>(first, first + size);
  });
}

uint32_t KernelLaunchInfo::GetStreamId() const {
  return impl_ ? impl_->launch().stream : INT32_MAX;
}

void KernelLaunchInfo::SetStreamId(uint32_t stream_id) {
  if (impl_) impl_->set_stream(stream_id);
}

uint32_t KernelLaunchInfo::GetBlockDim() const {
  return impl_ ? impl_->launch().block_dim : INT32_MAX;
}

graphStatus KernelLaunchInfo::SetBlockDim(uint32_t block_dim) {
  return graph_status([&] { valid(impl_).set_block_dim(block_dim); });
}

const char* KernelLaunchInfo::GetArgsFormat() const {
  const bool has_one = impl_ && impl_->launch().kind != TUTTI_LAUNCH_PROGRAM;
  return has_one ? impl_->launch().args_format : nullptr;
}

graphStatus KernelLaunchInfo::SetArgsFormat(const char* args_format) {
  return graph_status([&] { valid(impl_).set_format(args_format); });
}

const char* KernelLaunchInfo::GetSoName() const {
  return is_aicpu(impl_) ? impl_->launch().library : nullptr;
}

const char* KernelLaunchInfo::GetKernelName() const {
  return is_aicpu(impl_) ? impl_->launch().symbol : nullptr;
}

}  // namespace ge
