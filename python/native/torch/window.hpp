// PyTorch's one-sided windows, on CPU tensors.
#pragma once

#include <tutti/window.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "memory.hpp"
#include "work.hpp"

#ifdef C10D_BACKEND_HAS_WINDOW

namespace tutti::python {

/// An asynchronous wait for a signal.
class SignalWork final : public c10d::Work {
 public:
  SignalWork(int rank, std::shared_ptr<Group> group, tutti_request* request)
      : c10d::Work(rank), group_(std::move(group)), request_(request, tutti_request_free) {}

  bool isCompleted() override {
    int done = 0;
    tutti_request_test(request_.get(), 0, &done);
    return done != 0;
  }
  bool isSuccess() const override { return exception() == nullptr; }
  std::exception_ptr exception() const override {
    int done = 0;
    if (tutti_request_test(request_.get(), 0, &done) == TUTTI_OK) return nullptr;
    return std::make_exception_ptr(C10_BUILD_ERROR(DistBackendError, last_error()));
  }

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
    const double seconds = seconds_of(timeout).value_or(INFINITY);
    int done = 0;
    const tutti_status status = tutti_request_test(request_.get(), seconds, &done);
    if (status != TUTTI_OK) group_->run_abort_hooks_if_failed();
    raise_on_failure(status);
    check_in_time(done != 0, rank_, seconds);
    return true;
  }

  void abort() override { group_->abort("Work.abort() was called"); }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    const auto self = c10::intrusive_ptr<SignalWork>::unsafe_reclaim_from_nonowning(this);
    const auto complete = [self, future] {
      if (const std::exception_ptr error = self->exception()) return future->setError(error);
      future->markCompleted(std::vector<at::Tensor>());
    };
    group_->completer().add(0, {[self] { tutti_request_wait(self->request_.get()); }, complete});
    return future;
  }

 private:
  std::shared_ptr<Group> group_;
  SharedRequest request_;
};

/// A put or a signal has taken effect when it returns, whether or not it was asynchronous.
class Window final : public c10d::Window {
  using Handle = c10::intrusive_ptr<c10d::Work>;

 public:
  Window(std::shared_ptr<Group> group, int rank) : group_(std::move(group)), rank_(rank) {}

  /// It always keeps the storage, since peers could otherwise write to freed memory.
  void tensor_register(const at::Tensor& tensor, bool /*owning*/) override {
    try {
      TORCH_CHECK_VALUE(!registration(), "the window has a tensor. Deregister that first.");
      check_plain(tensor);
      TORCH_CHECK_VALUE(tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg(),
                        "a window's tensor must be contiguous, and not lazily conjugated or "
                        "negated. Pass a clone.");
    } catch (const std::exception&) {
      group_->refuse(TUTTI_ALL_GATHER, false);
      throw;
    }
    group_->await_collectives();
    auto made = std::make_shared<Registration>(tensor.detach());
    check(tutti_window_create(group_->comm().get(), tensor.data_ptr(), tensor.nbytes(),
                              &made->window));
    const std::lock_guard lock(mutex_);
    registration_ = std::move(made);
  }

  void tensor_deregister() override {
    const auto held = registered();
    group_->await_collectives();
    // No rank's window closes under a peer that has yet to finish with it.
    const tutti_status status = tutti_barrier(group_->comm().get(), nullptr);
    tutti_window_close(held->window);
    {
      const std::lock_guard lock(mutex_);
      registration_.reset();
    }
    check(status);
  }

  Handle put(const at::Tensor& tensor, int64_t peer, int64_t offset, bool /*asyncOp*/,
             const c10d::PutOptions& opts) override {
    const auto held = registered();
    check_plain(tensor);
    TORCH_CHECK_TYPE(tensor.dtype() == held->tensor.dtype(), "the tensor holds ", tensor.dtype(),
                     ", but the window ", held->tensor.dtype(), ".");
    size_t at = 0;
    TORCH_CHECK_VALUE(!__builtin_mul_overflow(offset, tensor.element_size(), &at), "the offset ",
                      offset, " is out of bounds.");
    const at::Tensor data = tensor.resolve_conj().resolve_neg().contiguous();
    const Group::OwnTimeout timeout(*group_, seconds_of(opts.timeout));
    check(tutti_window_put(held->window, as_rank(peer), at, data.data_ptr(), data.nbytes()));
    check(tutti_window_flush(held->window, as_rank(peer)));
    return finished();
  }

  Handle signal(int64_t peer, bool /*asyncOp*/, const c10d::SignalOptions& opts) override {
    const Group::OwnTimeout timeout(*group_, seconds_of(opts.timeout));
    check(tutti_window_signal(registered()->window, as_rank(peer)));
    return finished();
  }

  Handle wait_signal(int64_t peer, bool asyncOp, const c10d::WaitSignalOptions& opts) override {
    const Group::OwnTimeout timeout(*group_, seconds_of(opts.timeout));
    if (!asyncOp) {
      check(tutti_window_wait(registered()->window, as_rank(peer)));
      return finished();
    }
    tutti_request* request = nullptr;
    check(tutti_window_wait_start(registered()->window, as_rank(peer), &request));
    return c10::make_intrusive<SignalWork>(rank_, group_, request);
  }

  /// It has the shape of this rank's tensor, or is flat if the two differ in size.
  at::Tensor map_remote_tensor(int64_t peer) override {
    const auto held = registered();
    void* data = nullptr;
    size_t bytes = 0;
    check(tutti_window_pointer(held->window, as_rank(peer), &data));
    check(tutti_window_bytes(held->window, as_rank(peer), &bytes));
    const at::Tensor& mine = held->tensor;
    if (peer == rank_) return mine.detach();
    if (bytes == 0) return at::empty({0}, mine.options());
    TORCH_CHECK(data != nullptr, "the tensor of rank ", peer,
                " cannot be mapped. It must be on this host, and come from tutti.empty().");
    const auto count = static_cast<int64_t>(bytes / mine.element_size());
    const at::Tensor flat = at::from_blob(
        data, {count}, [held](void* /*data*/) {}, mine.options());
    return count == mine.numel() ? flat.view(mine.sizes()) : flat;
  }

  c10d::WindowAttr get_attr(int64_t peer) override {
    size_t bytes = 0;
    check(tutti_window_bytes(registered()->window, as_rank(peer), &bytes));
    return {c10d::WindowAccessType::UNIFIED};
  }

  ~Window() override {
    if (registration_) tutti_window_close(registration_->window);  // mapped tensors may keep it
  }

 private:
  struct Registration {
    explicit Registration(at::Tensor given) : tensor(std::move(given)) {}
    Registration(const Registration&) = delete;
    ~Registration() { tutti_window_destroy(window); }

    at::Tensor tensor;
    tutti_window* window = nullptr;
  };

  static void check_plain(const at::Tensor& tensor) {
    TORCH_CHECK_VALUE(tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested(),
                      "windows take only dense tensors on the CPU.");
    check_storage(tensor);
  }

  static int as_rank(int64_t peer) {
    TORCH_CHECK_VALUE(peer >= 0 && peer <= INT_MAX, peer, " is not a rank.");
    return static_cast<int>(peer);
  }

  void check(tutti_status status) const {
    try {
      raise_on_failure(status);
    } catch (const c10::DistBackendError&) {
      group_->run_abort_hooks_if_failed();
      throw;
    }
  }

  std::shared_ptr<Registration> registration() const {
    const std::lock_guard lock(mutex_);
    return registration_;
  }
  std::shared_ptr<Registration> registered() const {
    auto held = registration();
    TORCH_CHECK(held, "the window has no tensor. Call tensor_register first.");
    return held;
  }

  Handle finished() const {
    return c10::make_intrusive<Work>(rank_, c10d::OpType::UNKNOWN, group_, Transfers());
  }

  const std::shared_ptr<Group> group_;
  const int rank_;
  mutable std::mutex mutex_;
  std::shared_ptr<Registration> registration_;
};

}  // namespace tutti::python

#endif
