#include "acl/capture.hpp"

#include "acl/codes.hpp"

namespace tutti::cann {

void Model::execute(const Stream& stream) const {
  std::vector<Access> accesses;
  accesses.reserve(uses_.size());
  for (const Use& use : uses_) {
    accesses.push_back({use.name.c_str(), use.data, use.bytes, use.writes});
    const BlockPtr block = block_at(use.data);
    if (use.serial != 0 && (!block || block->serial != use.serial || block->freed)) {
      fail_argument("aclmdlRIExecuteAsync: {} has been freed. Capture the work again.", use.name);
    }
    if (meets_outside_work_) check_access("aclmdlRIExecuteAsync", accesses.back(), Side::either);
  }
  if (!meets_outside_work_) stream.use("aclmdlRIExecuteAsync", accesses, Side::either);
  check(tutti_graph_launch(graph_.get(), nullptr, 0, stream.native()));
}

void Capture::begin(const Stream& stream) {
  const auto capture = std::make_shared<Capture>();
  tutti_graph* graph = nullptr;
  check(tutti_graph_create(("capture of " + stream.queue().name).c_str(), &graph));
  capture->model_->graph_.reset(graph);
  capture->add(stream);
}

void Capture::add(const Stream& stream) {
  const std::lock_guard lock(mutex_);
  streams_.reserve(streams_.size() + 1);
  stream.join(shared_from_this(), model_->graph_.get());
  streams_.push_back(stream.shared_from_this());
}

std::shared_ptr<Model> Capture::end(const Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture();
  if (!capture) {
    fail_argument("stream \"{}\" is not being captured. Call aclmdlRICaptureBegin.",
                  stream.queue().name);
  }
  const std::lock_guard lock(capture->mutex_);
  if (const Stream& first = *capture->streams_.front(); &first != &stream) {
    fail_argument("the capture began on stream \"{}\". End it there.", first.queue().name);
  }
  tutti_graph* const graph = capture->model_->graph_.get();
  check(tutti_graph_end_capture(graph));
  for (const auto& member : capture->streams_) member->leave_capture();
  check(tutti_graph_validate(graph));
  for (const auto& member : capture->streams_) capture->races_.report(member->queue());
  return capture->model_;
}

void Capture::use(std::string_view operation, std::span<const Access> accesses) {
  const std::lock_guard lock(mutex_);
  for (const auto& [name, data, bytes, writes] : accesses) {
    if (bytes == 0) continue;
    // Other storage may be mapped at the same addresses later, which is what mappings are for.
    const BlockPtr block = block_at(data);
    const uint64_t serial = block && block->kind != Block::Kind::mapped ? block->serial : 0;
    model_->uses_.push_back(
        {fmt::format("{} of the captured {}", name, operation), data, bytes, writes, serial});
  }
}

void Capture::meets_outside_work() {
  const std::lock_guard lock(mutex_);
  model_->meets_outside_work_ = true;
}

}  // namespace tutti::cann

using namespace tutti::cann;

// The modes say which threads may make calls that would spoil a capture, and here none would.
aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode) {
  return acl([&] {
    if (mode < ACL_MODEL_RI_CAPTURE_MODE_GLOBAL || mode > ACL_MODEL_RI_CAPTURE_MODE_RELAXED) {
      fail_argument("{} is not an aclmdlRICaptureMode.", static_cast<int>(mode));
    }
    Capture::begin(*Stream::of(stream));
  });
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI* modelRI) {
  return acl([&] {
    required(modelRI, "the place for the model") = nullptr;
    *modelRI = Handles<Model>::add(Capture::end(*Stream::of(stream)));
  });
}

aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
  return acl([&] { Handles<Model>::find(modelRI)->execute(*Stream::of(stream)); });
}

aclError aclmdlRIDestroy(aclmdlRI modelRI) {
  return acl([&] { Handles<Model>::remove(modelRI); });
}
