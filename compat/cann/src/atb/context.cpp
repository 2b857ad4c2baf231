#include "atb/context.hpp"

#include "abi/adapter.hpp"
#include "atb/operation.hpp"

using namespace atb;

namespace tutti::cann {
namespace {

/// Unlike a std::thread::id, it is never given to a later thread.
uint64_t this_threads_number() {
  static std::atomic<uint64_t> threads{0};
  thread_local const uint64_t number = ++threads;
  return number;
}

class RootContext final : public Context {
 public:
  Status SetExecuteStream(aclrtStream stream) override {
    return with_known({&stream, 1}, [&] { streams_[0] = stream; });
  }
  aclrtStream GetExecuteStream() const override {
    const std::lock_guard lock(mutex_);
    return streams_[0];
  }
  Status SetExecuteStreams(const std::vector<aclrtStream>& streams) override {
    return with_known(streams, [&] {
      if (streams.empty()) fail_argument("the list of streams is empty.");
      streams_ = streams;
    });
  }
  std::vector<aclrtStream> GetExecuteStreams() override {
    const std::lock_guard lock(mutex_);
    return streams_;
  }

  Status SetExecuteType(ExecuteType type) override {
    return atb_call([&] {
      if (type < EXECUTE_NORMAL || type > EXECUTE_LAUNCH) {
        fail_argument("{} is not an ExecuteType.", static_cast<int>(type));
      }
      const std::lock_guard lock(mutex_);
      types_[this_threads_number()] = type;
    });
  }
  ExecuteType GetExecuteType() override {
    const std::lock_guard lock(mutex_);
    const auto found = types_.find(this_threads_number());
    return found != types_.end() ? found->second : EXECUTE_NORMAL;
  }

  Status SetAsyncTilingCopyStatus(bool enable) override {
    copies_tiling_ = enable;
    return NO_ERROR;
  }
  bool GetAsyncTilingCopyStatus() const override { return copies_tiling_; }

  Status SetLaunchMode(LaunchMode mode) override {
    return atb_call([&] {
      if (mode != KERNEL_LAUNCH_MODE && mode != GRAPH_LAUNCH_MODE) {
        fail_argument("{} is not a LaunchMode.", static_cast<int>(mode));
      }
      mode_ = mode;
    });
  }
  LaunchMode GetLaunchMode() override { return mode_; }

 private:
  /// Makes a change, unless one of `streams` is not a stream.
  Status with_known(std::span<const aclrtStream> streams, const std::function<void()>& change) {
    const Status unknown = atb_call([&] {
      for (aclrtStream stream : streams) {
        if (stream != nullptr) Handles<Stream>::find(stream);
      }
    });
    if (unknown != NO_ERROR) return ERROR_INVALID_STREAM;
    const std::lock_guard lock(mutex_);
    return atb_call(std::cref(change));
  }

  mutable std::mutex mutex_;  // the preparing and the launching thread share a context
  std::vector<aclrtStream> streams_{nullptr};
  std::unordered_map<uint64_t, ExecuteType> types_;  // by thread
  std::atomic<bool> copies_tiling_{false};
  std::atomic<LaunchMode> mode_{KERNEL_LAUNCH_MODE};
};

}  // namespace

Placement::Placement(int64_t stream_id, Context* outer, const std::function<std::string()>& name)
    : outer_(outer), placed_(stream_id >= 0) {
  if (outer == nullptr) fail_with(ERROR_INVALID_CONTEXT_ADDR, "the context is null.");
  if (!placed_) return;
  const std::vector<aclrtStream> streams = outer->GetExecuteStreams();
  if (stream_id >= std::ssize(streams)) {
    fail_with(ERROR_INVALID_STREAM,
              "{} has stream id {}, but the context has {} streams. Call SetExecuteStreams.",
              name(), stream_id, streams.size());
  }
  stream_ = streams[stream_id];
}

Status on_stream(const AnyOperation& operation, int64_t stream_id, Context* context,
                 const std::function<Status(Context*)>& body) {
  const auto name = [&] { return string_of<std::string>(operation.name()); };
  Status status = NO_ERROR;
  const Status thrown =
      atb_call([&] { status = body(Placement(stream_id, context, name).context()); });
  return thrown != NO_ERROR ? thrown : status;
}

}  // namespace tutti::cann

namespace atb {

using namespace tutti::cann;

Status CreateContext(Context** context) {
  return atb_call([&] {
    required(context, "the place for the context") = nullptr;
    *context = new RootContext;
  });
}

Status DestroyContext(Context* context) {
  return atb_call([&] { delete &required(context, "the context"); });
}

}  // namespace atb
