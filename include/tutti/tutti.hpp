// Tutti for C++20: a header-only layer over tutti.h, which states what each call does.
//
// Handles own what they wrap, failures are thrown, and a buffer is any contiguous range, whose
// length and element type are deduced. Queued work keeps using its buffers after the call returns.
// fused.hpp, quantised.hpp, launch.hpp and table.hpp do the same for their C headers.
#ifndef TUTTI_TUTTI_HPP
#define TUTTI_TUTTI_HPP

#include <tutti/cuda.h>
#include <tutti/recorder.h>
#include <tutti/recovery.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <tutti/program.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace tutti {
inline namespace v1 {

// Errors

class Failure : public std::runtime_error {
 public:
  Failure(tutti_status status, const std::string& message, int rank = -1)
      : std::runtime_error(message), status_(status), rank_(rank) {}

  tutti_status status() const { return status_; }
  /// The rank to blame, or -1.
  int rank() const { return rank_; }

 private:
  tutti_status status_;
  int rank_;
};

/// Throws this thread's last error, unless `status` is TUTTI_OK.
inline void check(tutti_status status) {
  if (status != TUTTI_OK) throw Failure(status, tutti_last_error(), tutti_last_error_rank());
}

namespace detail {

/// Calls a C function whose last parameter gets the result.
template <class Result, class Function, class... Args>
Result result_of(Function function, Args... args) {
  Result result{};
  check(function(args..., &result));
  return result;
}

inline void require(bool holds, const char* complaint) {
  if (!holds) throw Failure(TUTTI_ERROR_INVALID_ARGUMENT, complaint);
}

/// Refuses a collective whose buffers are not `fitting`.
inline void expect_fit(tutti_comm* comm, bool fitting, tutti_stream* stream) {
  if (fitting) return;
  // A call that the library is sure to refuse, so that the peers do not wait for this one.
  tutti_all_reduce(comm, nullptr, nullptr, 1, TUTTI_UINT8, TUTTI_SUM, stream);
  throw Failure(TUTTI_ERROR_INVALID_ARGUMENT,
                "rank " + std::to_string(tutti_comm_rank(comm)) +
                    ": the buffers' lengths or element types do not fit the collective.");
}

/// Whether `other` has `count` elements of the type of `known`.
bool fits(auto known, auto other, size_t count) {
  return other.dtype == known.dtype && other.count == count;
}

/// Never 0, so that a null communicator gets as far as the library's own refusal.
inline size_t ranks_of(const tutti_comm* comm) {
  return static_cast<size_t>(std::max(tutti_comm_size(comm), 1));
}

template <auto Destroy>
struct Deleter {
  void operator()(auto* handle) const { Destroy(handle); }
};

template <class T, auto Destroy>
class Handle {
 public:
  /// Takes a handle of the C API over.
  explicit Handle(T* handle) : handle_(handle) {}

  T* get() const { return handle_.get(); }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  std::unique_ptr<T, Deleter<Destroy>> handle_;
};

/// A destructor cannot throw, but outputs that were never written must not pass for results. While
/// an exception is on its way, nobody takes them for that.
inline void destroy_stream(tutti_stream* stream) {
  if (tutti_stream_destroy(stream) == TUTTI_OK || std::uncaught_exceptions() > 0) return;
  std::fprintf(stderr, "tutti: a stream ended with a failure that nobody had seen: %s\n",
               tutti_last_error());
}

inline tutti_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return tutti_fail(failure.status(), failure.what());
  } catch (const std::exception& error) {
    return tutti_fail(TUTTI_ERROR_ABORTED, error.what());
  } catch (...) {
    return tutti_fail(TUTTI_ERROR_ABORTED, "it threw an unknown exception.");
  }
}

template <class F>
tutti_status run(void* function) noexcept {
  try {
    (*static_cast<F*>(function))();
    return TUTTI_OK;
  } catch (...) {
    return status_of_exception();
  }
}

template <class F>
int ask(void* condition) noexcept {
  try {
    return (*static_cast<F*>(condition))() ? 1 : 0;
  } catch (...) {
    return -status_of_exception();
  }
}

/// Moves a callable to the heap for `give`, which passes it and its release function on.
template <class F>
void hand_over(F function, auto give) {
  auto owned = std::make_unique<F>(std::move(function));
  check(give(owned.get(), [](void* context) { delete static_cast<F*>(context); }));
  [[maybe_unused]] const F* now_the_librarys = owned.release();
}

template <class T>
constexpr tutti_dtype builtin_dtype() {
  if constexpr (std::same_as<T, bool>) {
    return TUTTI_BOOL;
  } else if constexpr (std::same_as<T, std::byte>) {
    return TUTTI_UINT8;
  } else if constexpr (std::integral<T> && sizeof(T) <= 8) {
    constexpr tutti_dtype kSigned[] = {TUTTI_INT8, TUTTI_INT16, TUTTI_INT32, {}, TUTTI_INT64};
    constexpr tutti_dtype kUnsigned[] = {TUTTI_UINT8, TUTTI_UINT16, TUTTI_UINT32, {}, TUTTI_UINT64};
    return (std::is_signed_v<T> ? kSigned : kUnsigned)[sizeof(T) / 2];
  } else {
    static_assert(std::same_as<T, float> || std::same_as<T, double>,
                  "Specialise tutti::dtype_of for this element type.");
    return sizeof(T) == sizeof(float) ? TUTTI_FLOAT32 : TUTTI_FLOAT64;
  }
}

}  // namespace detail

inline double setting(const char* name) { return detail::result_of<double>(tutti_setting, name); }

// Buffers

/// Specialise it for your own 16- and 8-bit floats.
template <class T>
inline constexpr tutti_dtype dtype_of = detail::builtin_dtype<T>();

/// A view of a range's elements. `Void` is const for an input. It never refers to a temporary
/// container, which queued work would outlive.
template <class Void>
struct View {
  Void* data = nullptr;
  size_t count = 0;
  tutti_dtype dtype{};

  View() = default;
  View(Void* address, size_t elements, tutti_dtype type)
      : data(address), count(elements), dtype(type) {}
  template <std::ranges::contiguous_range R>
  requires std::ranges::borrowed_range<R> &&
      std::convertible_to<decltype(std::ranges::data(std::declval<R&>())), Void*>
      View(R&& range)  // NOLINT(bugprone-forwarding-reference-overload): a View is no range
      : View(std::ranges::data(range), std::ranges::size(range),
             dtype_of<std::ranges::range_value_t<R>>) {}

  size_t bytes() const { return count * tutti_dtype_size(dtype); }
};
using In = View<const void>;
using Out = View<void>;

/// The blocks of an uneven collective, one for each rank. With no offsets they are packed.
struct Blocks {
  std::span<const size_t> counts;
  std::span<const size_t> offsets = {};
};

/// A zeroed array from tutti_alloc, on which collectives copy nothing.
template <class T>
class SharedArray {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit SharedArray(size_t count) : count_(count) {
    detail::require(count <= SIZE_MAX / sizeof(T), "the array is larger than any memory.");
    data_.reset(static_cast<T*>(detail::result_of<void*>(tutti_alloc, count * sizeof(T))));
  }

  T* data() const { return data_.get(); }
  size_t size() const { return data_ ? count_ : 0; }
  T* begin() const { return data(); }
  T* end() const { return data() + size(); }
  T& operator[](size_t index) const { return data()[index]; }

 private:
  std::unique_ptr<T, detail::Deleter<tutti_free>> data_;
  size_t count_;
};

// Streams and events

class Event : public detail::Handle<tutti_event, tutti_event_destroy> {
 public:
  explicit Event(const char* name = nullptr, unsigned flags = 0)
      : Handle(detail::result_of<tutti_event*>(tutti_event_create, name, flags)) {}

  void reset() const { check(tutti_event_reset(get())); }
  tutti_event_state state() const {
    return detail::result_of<tutti_event_state>(tutti_event_query, get());
  }
  void synchronize(double timeout = 0) const { check(tutti_event_synchronize(get(), timeout)); }
  double seconds_since(const Event& start) const {
    return detail::result_of<double>(tutti_event_elapsed, start.get(), get());
  }
};

/// Its destructor waits for the tasks but can only print their failure: synchronise first.
class Stream : public detail::Handle<tutti_stream, detail::destroy_stream> {
 public:
  explicit Stream(const char* name = nullptr)
      : Handle(detail::result_of<tutti_stream*>(tutti_stream_create, name)) {}
  /// Wraps a cudaStream_t, which stays the caller's, and is not waited for at the end. Give its
  /// calls device memory as an In, an Out or a std::span.
  static Stream from_cuda(void* cuda_stream) {
    return {Adopt(), detail::result_of<tutti_stream*>(tutti_stream_from_cuda, cuda_stream)};
  }

  void synchronize() const { check(tutti_stream_synchronize(get())); }
  bool idle() const { return detail::result_of<int>(tutti_stream_query, get()) != 0; }

  void copy(Out to, In from) const {
    detail::require(to.bytes() == from.bytes(), "a copy's buffers differ in length.");
    check(tutti_stream_copy(get(), to.data, from.data, from.bytes()));
  }
  /// An exception fails the stream: a Failure with its status, others with TUTTI_ERROR_ABORTED.
  template <std::invocable F>
  void run(F function) const {
    detail::hand_over(std::move(function), [&](void* context, tutti_release_function release) {
      return tutti_stream_run(get(), detail::run<F>, context, release);
    });
  }
  void record(const Event& event) const { check(tutti_stream_record(get(), event.get())); }
  void wait(const Event& event, double timeout = 0) const {
    check(tutti_stream_wait(get(), event.get(), timeout));
  }

 private:
  struct Adopt {};  // without it, Stream(nullptr) would be ambiguous
  Stream(Adopt /*tag*/, tutti_stream* handle) : Handle(handle) {}
};

/// Where a call goes: a stream, or by default nowhere, which means that it runs at once.
struct On {
  tutti_stream* stream = nullptr;

  On() = default;
  On(const Stream& owner) : stream(owner.get()) {}
  On(tutti_stream* handle) : stream(handle) {}
};

// Programs

/// tutti/program.hpp tells how to write one. To launch it, put get() in a tutti_call.
class Program : public detail::Handle<tutti_program, tutti_program_destroy> {
 public:
  using Handle::Handle;
  /// Calls `write` once per rank.
  Program(const program::Spec& spec, const std::function<void(program::Builder&)>& write)
      : Handle(detail::result_of<tutti_program*>(program::record, std::cref(spec),
                                                 std::cref(write))) {}

  static Program load(const char* path) {
    return Program(detail::result_of<tutti_program*>(tutti_program_load, path));
  }
  void save(const char* path) const { check(tutti_program_save(get(), path)); }

  /// Runs the checker, and returns the report of a pass. That of a fault or a doubt is thrown. Sets
  /// struct_size itself.
  std::string verify(tutti_check_options options = {}) const {
    options.struct_size = sizeof options;
    return detail::result_of<const char*>(tutti_program_check, get(), &options);
  }
};

// Communicators

class Request : public detail::Handle<tutti_request, tutti_request_free> {
 public:
  using Handle::Handle;

  void wait() const { check(tutti_request_wait(get())); }
  bool test(double seconds = 0) const {
    return detail::result_of<int>(tutti_request_test, get(), seconds) != 0;
  }
};

inline tutti_unique_id unique_id() {
  return detail::result_of<tutti_unique_id>(tutti_unique_id_create);
}
inline tutti_unique_id unique_id(const char* name) {
  return detail::result_of<tutti_unique_id>(tutti_unique_id_from_name, name);
}

struct Totals {
  uint64_t calls = 0;
  uint64_t bytes = 0;
};

/// Buffers whose lengths or types do not fit a collective are refused like any bad argument: the
/// call throws, and the peers get TUTTI_ERROR_MISMATCH.
class Comm : public detail::Handle<tutti_comm, tutti_comm_destroy> {
 public:
  using Handle::Handle;
  /// Joins the launcher's job.
  Comm() : Handle(detail::result_of<tutti_comm*>(tutti_comm_init)) {}
  /// Sets struct_size itself.
  explicit Comm(tutti_comm_options options) : Handle(init(options)) {}

  int rank() const { return tutti_comm_rank(get()); }
  int size() const { return tutti_comm_size(get()); }
  int host(int rank) const { return tutti_comm_host(get(), rank); }

  /// A negative colour gets a Comm that is false.
  Comm split(int color, int key = 0) const {
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_split, get(), color, key));
  }
  Comm subgroup(std::span<const int> ranks) const {
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_subgroup, get(), ranks.data(),
                                               static_cast<int>(ranks.size())));
  }
  /// A rank that excludes itself gets a Comm that is false.
  Comm shrink(std::span<const int> exclude = {}, unsigned flags = 0, double timeout = 0) const {
    const tutti_shrink_options options{sizeof options, exclude.data(),
                                       static_cast<int>(exclude.size()), flags, timeout};
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_shrink, get(), &options));
  }
  /// These three set struct_size themselves.
  Comm grow(const tutti_unique_id& id, tutti_grow_options options = {}) const {
    options.struct_size = sizeof options;
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_grow, get(), &id, &options));
  }
  Comm merge(const tutti_unique_id& id, tutti_grow_options options = {}) const {
    options.struct_size = sizeof options;
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_merge, get(), &id, &options));
  }
  static Comm join(const tutti_unique_id& id, tutti_comm_options options = {}) {
    options.struct_size = sizeof options;
    options.id = &id;
    return Comm(detail::result_of<tutti_comm*>(tutti_comm_join, &options));
  }
  int parent_rank(int rank) const { return tutti_comm_parent_rank(get(), rank); }
  void abort(const char* reason = nullptr) const { check(tutti_comm_abort(get(), reason)); }
  /// Throws the failure that ended the communicator, if there is one.
  void check_alive() const { check(tutti_comm_status(get())); }
  void set_timeout(double seconds) const { check(tutti_comm_set_timeout(get(), seconds)); }
  void set_algorithm(const char* name) const { check(tutti_comm_set_algorithm(get(), name)); }
  void attach_cuda() const { check(tutti_comm_attach_cuda(get())); }
  void register_program(const Program& program, size_t least_bytes = 0,
                        size_t most_bytes = SIZE_MAX) const {
    check(tutti_comm_register_program(get(), program.get(), least_bytes, most_bytes));
  }

  /// Where this rank can reach each rank's array.
  template <class T>
  std::vector<T*> share(const SharedArray<T>& mine) const {
    std::vector<void*> peers(ranks());
    check(tutti_comm_share(get(), mine.data(), mine.size() * sizeof(T), peers.data()));
    std::vector<T*> typed(peers.size());
    std::ranges::transform(peers, typed.begin(), [](void* peer) { return static_cast<T*>(peer); });
    return typed;
  }
  std::vector<tutti_call_record> history() const {
    std::vector<tutti_call_record> records(TUTTI_HISTORY_LENGTH);
    size_t count = records.size();
    check(tutti_comm_history(get(), records.data(), &count, nullptr));
    records.resize(count);
    return records;
  }
  Totals totals() const {
    Totals sums;
    check(tutti_comm_totals(get(), &sums.calls, &sums.bytes));
    return sums;
  }
  bool is_traced() const { return tutti_comm_is_traced(get()) != 0; }
  /// The last `most` events.
  std::vector<tutti_trace_event> trace(size_t most, unsigned types = TUTTI_TRACE_ALL) const {
    std::vector<tutti_trace_event> events(most);
    check(tutti_comm_trace(get(), types, events.data(), &most));
    events.resize(most);
    return events;
  }

  void all_reduce(In in, Out out, tutti_op op = TUTTI_SUM, On on = {}) const {
    expect(detail::fits(in, out, in.count), on);
    check(tutti_all_reduce(get(), in.data, out.data, in.count, in.dtype, op, on.stream));
  }
  void reduce(In in, Out out, tutti_op op, int root, On on = {}) const {
    expect(rank() != root || detail::fits(in, out, in.count), on);
    check(tutti_reduce(get(), in.data, out.data, in.count, in.dtype, op, root, on.stream));
  }
  void broadcast(Out data, int root, On on = {}) const {
    check(tutti_broadcast(get(), data.data, data.count, data.dtype, root, on.stream));
  }
  void all_gather(In in, Out out, On on = {}) const {
    expect(detail::fits(in, out, in.count * ranks()), on);
    check(tutti_all_gather(get(), in.data, out.data, in.count, in.dtype, on.stream));
  }
  void all_gather_v(In in, Out out, Blocks blocks, On on = {}) const {
    expect(holds(out.count, blocks) && detail::fits(out, in, blocks.counts[rank()]), on);
    check(tutti_all_gather_v(get(), in.data, out.data, blocks.counts.data(), offsets(blocks),
                             in.dtype, on.stream));
  }
  void reduce_scatter(In in, Out out, tutti_op op = TUTTI_SUM, On on = {}) const {
    expect(detail::fits(out, in, out.count * ranks()), on);
    check(tutti_reduce_scatter(get(), in.data, out.data, out.count, in.dtype, op, on.stream));
  }
  void reduce_scatter_v(In in, Blocks blocks, Out out, tutti_op op = TUTTI_SUM, On on = {}) const {
    expect(holds(in.count, blocks) && detail::fits(in, out, blocks.counts[rank()]), on);
    check(tutti_reduce_scatter_v(get(), in.data, out.data, blocks.counts.data(), offsets(blocks),
                                 in.dtype, op, on.stream));
  }
  void all_to_all(In in, Out out, On on = {}) const {
    expect(detail::fits(in, out, in.count) && in.count % ranks() == 0, on);
    check(tutti_all_to_all(get(), in.data, out.data, in.count / ranks(), in.dtype, on.stream));
  }
  void all_to_all_v(In in, Blocks sent, Out out, Blocks received, On on = {}) const {
    expect(in.dtype == out.dtype && holds(in.count, sent) && holds(out.count, received), on);
    check(tutti_all_to_all_v(get(), in.data, sent.counts.data(), offsets(sent), out.data,
                             received.counts.data(), offsets(received), in.dtype, on.stream));
  }
  void all_to_all_matrix(In in, Out out, std::span<const size_t> matrix, On on = {}) const {
    expect(in.dtype == out.dtype && matrix.size() == ranks() * ranks(), on);
    size_t received = 0;
    for (size_t from = 0; from < ranks(); ++from) received += matrix[from * ranks() + rank()];
    expect(holds(in.count, {matrix.subspan(rank() * ranks(), ranks())}) && received <= out.count,
           on);
    check(tutti_all_to_all_matrix(get(), in.data, out.data, matrix.data(), in.dtype, on.stream));
  }
  void gather(In in, Out out, int root, On on = {}) const {
    expect(rank() != root || detail::fits(in, out, in.count * ranks()), on);
    check(tutti_gather(get(), in.data, out.data, in.count, in.dtype, root, on.stream));
  }
  void scatter(In in, Out out, int root, On on = {}) const {
    expect(rank() != root || detail::fits(out, in, out.count * ranks()), on);
    check(tutti_scatter(get(), in.data, out.data, out.count, out.dtype, root, on.stream));
  }
  void barrier(On on = {}) const { check(tutti_barrier(get(), on.stream)); }

  void send(In in, int peer, int tag = 0, On on = {}) const {
    check(tutti_send(get(), in.data, in.count, in.dtype, peer, tag, on.stream));
  }
  tutti_envelope recv(Out out, int peer, int tag = 0) const {
    tutti_envelope envelope{};
    recv(out, peer, tag, {}, &envelope);
    return envelope;
  }
  void recv(Out out, int peer, int tag, On on, tutti_envelope* envelope = nullptr) const {
    check(tutti_recv(get(), out.data, out.count, out.dtype, peer, tag, envelope, on.stream));
  }

  void submit(std::span<const tutti_call> calls, On on = {}) const {
    check(tutti_submit(get(), calls.data(), calls.size(), on.stream));
  }
  [[nodiscard]] Request start(std::span<const tutti_call> calls) const {
    return Request(
        detail::result_of<tutti_request*>(tutti_start, get(), calls.data(), calls.size()));
  }

 private:
  static tutti_comm* init(tutti_comm_options options) {
    options.struct_size = sizeof options;
    return detail::result_of<tutti_comm*>(tutti_comm_init_with, &options);
  }
  size_t ranks() const { return detail::ranks_of(get()); }

  static const size_t* offsets(Blocks blocks) {
    return blocks.offsets.empty() ? nullptr : blocks.offsets.data();
  }
  bool holds(size_t count, Blocks blocks) const {
    if (get() == nullptr || blocks.counts.size() != ranks()) return false;
    if (!blocks.offsets.empty() && blocks.offsets.size() != ranks()) return false;
    for (size_t i = 0, packed = 0; i < ranks(); packed += blocks.counts[i++]) {
      const size_t start = blocks.offsets.empty() ? packed : blocks.offsets[i];
      if (blocks.counts[i] > count - std::min(start, count)) return false;
    }
    return true;
  }
  void expect(bool fitting, On on) const { detail::expect_fit(get(), fitting, on.stream); }
};

// Graphs

/// For one launch, the graph's buffers within `from` are in `to` instead.
inline tutti_binding rebind(In from, Out to) {
  detail::require(to.bytes() == from.bytes(), "a binding's buffers differ in length.");
  return {from.data, from.bytes(), to.data};
}

/// In a graph's host function or condition: where this launch has `buffer`.
template <std::ranges::contiguous_range R>
auto bound(R&& buffer) {
  using Pointer = decltype(std::ranges::data(buffer));
  return std::span(static_cast<Pointer>(tutti_graph_buffer(std::ranges::data(buffer))),
                   std::ranges::size(buffer));
}

class Graph : public detail::Handle<tutti_graph, tutti_graph_destroy> {
 public:
  explicit Graph(const char* name = nullptr)
      : Handle(detail::result_of<tutti_graph*>(tutti_graph_create, name)) {}

  tutti_node add_calls(const Comm& comm, std::span<const tutti_call> calls) {
    return add(tutti_graph_add_calls, comm.get(), calls.data(), calls.size());
  }
  tutti_node add_copy(Out to, In from) {
    detail::require(to.bytes() == from.bytes(), "a copy's buffers differ in length.");
    return add(tutti_graph_add_copy, to.data, from.data, from.bytes());
  }
  template <std::invocable F>
  tutti_node add_function(F function) {
    tutti_node node = 0;
    detail::hand_over(std::move(function), [&](void* context, tutti_release_function release) {
      return tutti_graph_add_function(get(), detail::run<F>, context, release, &node);
    });
    return node;
  }
  tutti_node add_record(const Event& event) { return add(tutti_graph_add_record, event.get()); }
  tutti_node add_wait(const Event& event) { return add(tutti_graph_add_wait, event.get()); }
  template <std::invocable F>
  tutti_node add_conditional(F condition, const Graph& if_true, const Graph& if_false = Graph()) {
    tutti_node node = 0;
    detail::hand_over(std::move(condition), [&](void* context, tutti_release_function release) {
      return tutti_graph_add_conditional(get(), detail::ask<F>, context, release, if_true.get(),
                                         if_false.get(), &node);
    });
    return node;
  }
  void add_edge(tutti_node before, tutti_node after) {
    check(tutti_graph_add_edge(get(), before, after));
  }

  /// Adds to the graph whatever `queue` puts on `streams`.
  void capture(std::initializer_list<On> streams, std::invocable auto queue) {
    std::vector<tutti_stream*> handles;
    for (const On on : streams) handles.push_back(on.stream);
    check(tutti_graph_begin_capture(get(), handles.data(), handles.size()));
    const std::unique_ptr<tutti_graph, detail::Deleter<tutti_graph_end_capture>> ending(get());
    queue();
  }

  void validate() const { check(tutti_graph_validate(get())); }
  void launch(On on = {}, const std::vector<tutti_binding>& bindings = {}) const {
    check(tutti_graph_launch(get(), bindings.data(), bindings.size(), on.stream));
  }
  std::string to_dot() { return detail::result_of<const char*>(tutti_graph_to_dot, get()); }

 private:
  tutti_node add(auto function, auto... args) {
    return detail::result_of<tutti_node>(function, get(), args...);
  }
};

}  // namespace v1
}  // namespace tutti

#endif
