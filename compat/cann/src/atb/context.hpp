#pragma once

#include <atb/atb_infer.h>

#include "abi/neutral.hpp"

namespace tutti::cann {

/// A context as one operation sees it: GetExecuteStream() gives the operation's own stream.
class Placement final : public atb::Context {
 public:
  Placement(const atb::Operation& operation, atb::Context* outer)
      : Placement(StreamId::of(operation), outer, [&] { return operation.GetName(); }) {}
  /// `name` is asked only if the id is refused.
  Placement(int64_t stream_id, atb::Context* outer, const std::function<std::string()>& name);

  /// The outer context itself if the operation has no stream id.
  atb::Context* context() { return placed_ ? this : outer_; }

  aclrtStream GetExecuteStream() const override { return stream_; }

  atb::Status SetExecuteStream(aclrtStream to) override { return outer_->SetExecuteStream(to); }
  atb::Status SetExecuteStreams(const std::vector<aclrtStream>& to) override {
    return outer_->SetExecuteStreams(to);
  }
  std::vector<aclrtStream> GetExecuteStreams() override { return outer_->GetExecuteStreams(); }
  atb::Status SetExecuteType(atb::ExecuteType to) override { return outer_->SetExecuteType(to); }
  atb::ExecuteType GetExecuteType() override { return outer_->GetExecuteType(); }
  atb::Status SetAsyncTilingCopyStatus(bool to) override {
    return outer_->SetAsyncTilingCopyStatus(to);
  }
  bool GetAsyncTilingCopyStatus() const override { return outer_->GetAsyncTilingCopyStatus(); }
  atb::Status SetLaunchMode(atb::LaunchMode to) override { return outer_->SetLaunchMode(to); }
  atb::LaunchMode GetLaunchMode() override { return outer_->GetLaunchMode(); }

 private:
  atb::Context* outer_;
  bool placed_;
  aclrtStream stream_ = nullptr;
};

}  // namespace tutti::cann
