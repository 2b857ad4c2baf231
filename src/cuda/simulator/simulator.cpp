// The runtime interface on host threads, which runs the kernels' own source. Device memory is a
// memory file. It is as strict as CUDA wherever that is cheap.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/runtime.hpp"
#include "cuda/simulator/card.hpp"
#include "cuda/simulator/primitives.hpp"
#include "cuda/simulator/stream.hpp"

namespace tutti::cuda {

struct OpaqueContext {};

struct OpaqueEvent {
  std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(true);
  std::shared_ptr<OpaqueGraph> captured_in;
};

namespace {

thread_local int simulated_device = 0;
thread_local DeviceContext simulated_context = nullptr;

class Simulator final : public Runtime {
 public:
  explicit Simulator(Thrower thrower) : throw_(thrower) {}

  int device_count() override { return kCards; }
  int current_device() override { return simulated_device; }
  void set_device(int device) override {
    demand(device >= 0 && device < kCards, "there is no such device");
    restore(&contexts_[device]);
  }
  DeviceContext current_context() override { return simulated_context; }
  void restore(DeviceContext context) override {
    simulated_context = context;
    simulated_device = context != nullptr ? static_cast<int>(context - contexts_) : 0;
  }
  Card describe(int device) override {
    return {{static_cast<char>(device)}, {"Simulated card"}, queues_of_a_card()};
  }
  CardLink link_between(const CardId& one, const CardId& other) override {
    return link_of(one[0], other[0]);
  }
  unsigned prepare_device() override { return SimulatedCard::kResidentBlocks; }
  bool enable_access(const CardId& card) override { return are_linked(card[0]); }
  bool has_atomics_with(const CardId& card) override {
    return link_of(card[0], simulated_device) <= CardLink::nvlink;
  }

  std::byte* allocate(size_t bytes) override {
    const int file = memfd_create("simulated device memory", MFD_CLOEXEC);
    demand(file >= 0 && ftruncate(file, static_cast<off_t>(bytes)) == 0, "out of memory");
    return map(file, bytes);
  }

  void release(std::byte* memory) override {
    const Range range = forget(memory);
    munmap(memory, range.bytes);
    close(range.file);
  }

  void upload(std::byte* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  bool export_memory(std::byte* memory, MemoryHandle& handle) override {
    const std::lock_guard lock(mutex_);
    const Range& range = ranges_.at(memory);
    const Exported exported{getpid(), range.file, simulated_device, range.bytes};
    std::memcpy(handle.data(), &exported, sizeof exported);
    return true;
  }

  std::byte* import_memory(const MemoryHandle& handle) override {
    Exported exported{};
    std::memcpy(&exported, handle.data(), sizeof exported);
    if (exported.process == getpid() || !are_linked(exported.device)) return nullptr;
    const std::string path =
        "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    return file >= 0 ? map(file, exported.bytes) : nullptr;
  }

  void release_import(std::byte* memory) override { release(memory); }

  std::byte* pin(std::byte* memory, size_t bytes) override {
    demand(!can_reach(memory), "the memory is pinned already");
    const std::lock_guard lock(mutex_);
    ranges_[memory] = {bytes, -1};
    return memory;
  }

  void unpin(std::byte* memory) override { forget(memory); }

  bool can_reach(const void* address) override { return range_of(address).has_value(); }

  void launch(Stream stream, Kernel kernel, unsigned blocks, size_t shared_bytes,
              const void* arguments) override {
    demand(blocks != 0 && shared_bytes <= kMostSharedBytes, "the launch is invalid");
    std::vector<Piece> kept(argument_bytes(kernel) / kPieceBytes + 1);
    std::memcpy(kept.data(), arguments, argument_bytes(kernel));
    const auto run = [=, this, device = simulated_device, kept = std::move(kept)] {
      cards_[device].run(device, kernel, blocks, shared_bytes, kept.data());
    };
    of(stream).push({SimulatedWork::launch, run});
  }

  void copy(Stream stream, void* to, const void* from, size_t bytes) override {
    if (counts_costs && is_on_device(from) && !is_on_device(to)) {
      cards_[simulated_device].add({.bytes_copied_to_host = bytes});
    }
    of(stream).push({SimulatedWork::launch, [=] { std::memcpy(to, from, bytes); }});
  }

  void apply(Stream stream, std::span<const WordStep> steps) override {
    demand(!steps.empty() && steps.size() < 256, "the batch is invalid");
    for (const WordStep& step : steps) demand(can_reach(step.address), "a word is not pinned");
    const auto run = [kept = std::vector(steps.begin(), steps.end())] {
      for (const auto& [kind, address, value] : kept) {
        const std::atomic_ref word(*address);
        if (kind == WordStep::write) word.store(value, std::memory_order_release);
        for (unsigned polls = 0;
             kind == WordStep::wait_at_least &&
             static_cast<int32_t>(word.load(std::memory_order_acquire) - value) < 0;) {
          relax(polls++);
        }
      }
    };
    of(stream).push({SimulatedWork::wait, run});
  }

  void call(Stream stream, void (*function)(void*), void* context) override {
    const auto run = [=, this] {
      const std::lock_guard one_at_a_time(callback_mutex_);
      function(context);
    };
    of(stream).push({SimulatedWork::launch, run});
  }

  void synchronize(Stream stream) override { outside_captures(stream).synchronize(); }
  bool is_idle(Stream stream) override { return outside_captures(stream).is_idle(); }

  uint64_t capture_of(Stream stream) override {
    return of(stream).is_capturing() ? of(stream).graph->capture : 0;
  }

  Event create_event() override { return new OpaqueEvent; }
  void destroy(Event event) override { delete event; }

  void record(Stream given, Event event) override {
    OpaqueStream& stream = of(given);
    event->captured_in = stream.is_capturing() ? stream.graph : nullptr;
    if (event->captured_in) return;
    event->reached = std::make_shared<std::atomic<bool>>(false);
    const auto run = [reached = event->reached] {
      *reached = true;
      reached->notify_all();
    };
    stream.push({SimulatedWork::record, run});
  }

  void wait(Stream given, Event event) override {
    OpaqueStream& stream = of(given);
    if (!event->captured_in) {
      return outside_captures(given).push(
          {SimulatedWork::wait, [reached = event->reached] { reached->wait(false); }});
    }
    demand(
        event->captured_in->open && (!stream.is_capturing() || stream.graph == event->captured_in),
        "the event belongs to another capture");
    stream.graph = event->captured_in;
  }

  void record_in_replays(Stream stream, Event event) override {
    capture_in(stream).nodes.emplace_back([=, this](OpaqueStream& on) { record(&on, event); });
  }

  void wait_in_replays(Stream stream, Event event) override {
    capture_in(stream).nodes.emplace_back([=, this](OpaqueStream& on) { wait(&on, event); });
  }

  bool is_reached(Event event) override {
    demand(!event->captured_in, "the event was last recorded in a capture");
    return *event->reached;
  }

  /// It gets the queue that the fewest streams use.
  Stream create_stream() override {
    const std::lock_guard lock(queues_mutex_);
    auto& queues = queues_[simulated_device];
    while (queues.size() < queues_of_a_card()) queues.push_back(std::make_shared<HardwareQueue>());
    return new OpaqueStream(
        *std::ranges::min_element(queues, {}, [](const auto& queue) { return queue.use_count(); }));
  }
  void destroy(Stream stream) override { delete stream; }

  void begin_capture(Stream stream) override {
    outside_captures(stream).graph = std::make_shared<OpaqueGraph>(OpaqueGraph{++captures_});
  }

  Graph end_capture(Stream stream) override {
    capture_in(stream).open = false;
    return new OpaqueGraph(*of(stream).graph);
  }

  void replay(Stream stream, Graph graph) override {
    for (const auto& node : graph->nodes) node(of(stream));
  }

  void destroy(Graph graph) override { delete graph; }

  Costs take_costs() { return cards_[simulated_device].take_costs(); }

 private:
  /// NVLink joins the first eight. The next is on another socket, and the last reaches no other.
  static constexpr int kCards = 10;

  struct Range {
    size_t bytes;
    int file;
  };
  struct Exported {
    pid_t process;
    int file;
    int device;
    size_t bytes;
  };

  static CardLink link_of(int one, int other) {
    if (one == other) return CardLink::same_card;
    if (std::max(one, other) == kCards - 1) return CardLink::none;
    return std::max(one, other) == kCards - 2 ? CardLink::across_sockets : CardLink::nvlink;
  }
  static bool are_linked(int device) { return link_of(device, simulated_device) != CardLink::none; }

  std::optional<Range> range_of(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto* at = static_cast<const std::byte*>(address);
    const auto range = ranges_.lower_bound(at);
    if (range == ranges_.end() || at >= range->first + range->second.bytes) return std::nullopt;
    return range->second;
  }
  bool is_on_device(const void* address) {
    return range_of(address).value_or(Range{0, -1}).file >= 0;
  }

  void demand(bool holds, const char* otherwise) const {
    if (!holds)
      throw_(TUTTI_ERROR_SYSTEM, (std::string("simulated CUDA: ") + otherwise + ".").c_str());
  }

  OpaqueStream& of(Stream stream) {
    if (simulated_context == nullptr) set_device(0);  // as CUDA's runtime does
    if (stream != nullptr) return *stream;
    const std::lock_guard lock(mutex_);
    if (default_stream_ == nullptr) default_stream_ = create_stream();
    return *default_stream_;
  }

  OpaqueStream& outside_captures(Stream stream) {
    demand(!of(stream).is_capturing(), "that is not permitted while the stream is being captured");
    return of(stream);
  }

  OpaqueGraph& capture_in(Stream stream) {
    demand(of(stream).is_capturing(), "the stream is not being captured");
    return *of(stream).graph;
  }

  std::byte* map(int file, size_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    demand(memory != MAP_FAILED, "out of memory");
    const std::lock_guard lock(mutex_);
    ranges_[static_cast<std::byte*>(memory)] = {bytes, file};
    return static_cast<std::byte*>(memory);
  }

  Range forget(std::byte* memory) {
    const std::lock_guard lock(mutex_);
    return ranges_.extract(memory).mapped();
  }

  Thrower throw_;
  std::mutex mutex_;
  std::mutex callback_mutex_;
  std::map<const std::byte*, Range, std::greater<>> ranges_;
  std::atomic<uint64_t> captures_{0};
  Stream default_stream_ = nullptr;
  std::mutex queues_mutex_;
  std::vector<std::shared_ptr<HardwareQueue>> queues_[kCards];
  SimulatedCard cards_[kCards];
  OpaqueContext contexts_[kCards];
};

Simulator* opened_simulator = nullptr;

}  // namespace
}  // namespace tutti::cuda

tutti::cuda::Runtime* tutti_cuda_open(uint64_t version, tutti::cuda::Thrower thrower) {
  using namespace tutti::cuda;
  return version == kModuleVersion ? opened_simulator = new Simulator(thrower) : nullptr;
}

void tutti_simulator_take_costs(tutti::cuda::Costs* costs) {
  *costs = tutti::cuda::opened_simulator->take_costs();
}
