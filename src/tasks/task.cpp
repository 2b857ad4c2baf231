#include "tasks/task.hpp"

#include <algorithm>
#include <cstring>

#include "tasks/graph_launch.hpp"

namespace tutti {
namespace {

std::span<Call> all_in(Call& call) { return {&call, 1}; }
std::span<Call> all_in(std::vector<Call>& batch) { return batch; }

// `Calls` is a batch, or one Call, for which queuing then allocates no array.
template <class Calls>
class CallsTask final : public Task {
 public:
  CallsTask(std::shared_ptr<Communicator> communicator, Calls&& calls)
      : communicator_(std::move(communicator)), calls_(std::move(calls)) {}

  void queued() override {
    if (!std::ranges::all_of(calls(), &Call::is_unordered))
      sequence_slot_ = communicator_->take_sequence_slot();
  }
  void run(const std::string& /*waiter*/) override {
    if (sequence_slot_ && calls().size() == 1)
      return communicator_->run(calls().front(), &*sequence_slot_);
    communicator_->run(
        std::vector(std::move_iterator(calls().begin()), std::move_iterator(calls().end())),
        sequence_slot_);
  }
  void skip(const Error& cause) override {
    skip_calls(*communicator_, kinds_of(calls()), cause, sequence_slot_);
  }
  double timeout() const override { return timeout_; }

 private:
  std::span<Call> calls() { return all_in(calls_); }

  std::shared_ptr<Communicator> communicator_;
  Calls calls_;
  std::optional<SequenceSlot> sequence_slot_;
  double timeout_ = communicator_->timeout();
};
static_assert(sizeof(CallsTask<Call>) <= kMostSlabBytes, "a Call has outgrown the slabs");

class CompositeTask final : public Task {
 public:
  explicit CompositeTask(Composite composite) : composite_(std::move(composite)) {}

  void queued() override { sequence_slot_ = composite_.communicator->take_sequence_slot(); }
  void run(const std::string& /*waiter*/) override {
    try {
      composite_.run({sequence_slot_.position, sequence_slot_.forced, false},
                     [](const void* address, size_t) { return const_cast<void*>(address); });
    } catch (...) {
      skip(current_error());
      throw;
    }
    composite_.communicator->pass(sequence_slot_);
  }
  void skip(const Error& cause) override {
    skip_calls(*composite_.communicator, {TUTTI_BARRIER}, cause, sequence_slot_);
  }
  double timeout() const override { return timeout_; }

 private:
  Composite composite_;
  SequenceSlot sequence_slot_{};
  double timeout_ = composite_.communicator->timeout();
};

class CopyTask final : public Task {
 public:
  explicit CopyTask(const Copy& copy) : copy_(copy) {}

  void run(const std::string& /*waiter*/) override {
    if (copy_.bytes != 0) std::memmove(copy_.to, copy_.from, copy_.bytes);
  }

 private:
  Copy copy_;
};

class FunctionTask final : public Task {
 public:
  explicit FunctionTask(HostFunction function) : function_(std::move(function)) {}

  void run(const std::string& /*waiter*/) override { function_(); }

 private:
  HostFunction function_;
};

class RecordTask final : public Task {
 public:
  explicit RecordTask(Record record) : event_(std::move(record.event)) {}

  void queued() override { mark_ = event_->queue_record(); }
  void run(const std::string& /*waiter*/) override { event_->reach(*mark_, nullptr); }
  void skip(const Error& cause) override { event_->reach(*mark_, &cause); }
  double longest_wait() const override { return mark_->longest_wait.seconds(); }

 private:
  std::shared_ptr<Event> event_;
  Event::MarkPtr mark_;
};

class WaitTask final : public Task {
 public:
  explicit WaitTask(Wait wait) : wait_(std::move(wait)) {}

  void queued() override {
    mark_ = wait_.event->queue_wait();
    if (wait_.is_given) mark_->longest_wait.note(wait_.timeout);
  }
  void run(const std::string& waiter) override {
    wait_.event->await(*mark_, wait_.timeout, waiter);
  }

 private:
  Wait wait_;
  Event::MarkPtr mark_;
};

}  // namespace

std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator,
                                std::vector<Call> batch) {
  return std::make_unique<CallsTask<std::vector<Call>>>(std::move(communicator), std::move(batch));
}

std::unique_ptr<Task> make_task(std::shared_ptr<Communicator> communicator, Call call) {
  return std::make_unique<CallsTask<Call>>(std::move(communicator), std::move(call));
}

std::unique_ptr<Task> make_task(Work work) {
  using Made = std::unique_ptr<Task>;
  return std::visit(
      Overloaded{
          [](StoredCalls& calls) -> Made {
            std::vector<Call> batch;
            for (const auto& entry : calls.entries()) {
              batch.push_back(calls.communicator()->checker().check(entry.call));
            }
            return make_task(calls.communicator(), std::move(batch));
          },
          [](Composite& c) -> Made { return std::make_unique<CompositeTask>(std::move(c)); },
          [](Copy& copy) -> Made { return std::make_unique<CopyTask>(copy); },
          [](HostFunction& f) -> Made { return std::make_unique<FunctionTask>(std::move(f)); },
          [](Record& record) -> Made { return std::make_unique<RecordTask>(std::move(record)); },
          [](Wait& wait) -> Made { return std::make_unique<WaitTask>(std::move(wait)); },
          [](Member&) -> Made { fail(TUTTI_ERROR_INTERNAL, "a member is outside its graph."); },
          [](Subgraph& graph) -> Made {
            return make_graph_launch(std::move(graph.if_true), std::move(graph.bindings));
          },
      },
      work);
}

}  // namespace tutti
