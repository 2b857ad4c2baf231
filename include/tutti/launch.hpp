// Launch descriptions for C++20: a header-only layer over launch.h, which states what each call
// does. Kernels and servers use launch.h itself.
#ifndef TUTTI_LAUNCH_HPP
#define TUTTI_LAUNCH_HPP

#include <tutti/launch.h>

#include <tutti/tutti.hpp>

namespace tutti {
inline namespace v1 {

class LaunchList : public detail::Handle<tutti_launch_list, tutti_launch_list_destroy> {
 public:
  using Handle::Handle;
  explicit LaunchList(std::span<const tutti_launch> launches)
      : Handle(detail::result_of<tutti_launch_list*>(tutti_launch_list_create, launches.data(),
                                                     launches.size())) {}
  static LaunchList parse(std::span<const std::byte> bytes) {
    return LaunchList(
        detail::result_of<tutti_launch_list*>(tutti_launch_list_parse, bytes.data(), bytes.size()));
  }

  /// The bytes live as long as the list.
  std::span<const std::byte> serialize() const {
    const void* bytes = nullptr;
    size_t length = 0;
    check(tutti_launch_list_serialize(get(), &bytes, &length));
    return {static_cast<const std::byte*>(bytes), length};
  }
  size_t size() const { return tutti_launch_list_size(get()); }
  const tutti_launch& at(size_t index) const {
    detail::require(index < size(), "the list has no description of that number.");
    return *tutti_launch_list_at(get(), index);
  }
};

class Operator : public detail::Handle<tutti_operator, tutti_operator_destroy> {
 public:
  explicit Operator(const char* name = nullptr)
      : Handle(detail::result_of<tutti_operator*>(tutti_operator_create, name)) {}

  /// Each declares one tensor, which with no `shape` has one dimension. For a list of tensors, or
  /// an absent one, use launch.h.
  void add_input(In data, std::vector<int64_t> shape = {}) {
    declare(tutti_operator_add_input, data, std::move(shape));
  }
  void add_output(Out data, std::vector<int64_t> shape = {}) {
    declare(tutti_operator_add_output, {data.data, data.count, data.dtype}, std::move(shape));
  }
  void add_workspace(Out data) {
    check(tutti_operator_add_workspace(get(), data.data, data.bytes()));
  }
  template <class T>
  void set_tiling(const T& parameters) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>);
    check(tutti_operator_set_tiling(get(), &parameters, sizeof parameters));
  }
  void set_group(const char* name, const Comm& comm) {
    check(tutti_operator_set_group(get(), name, comm.get()));
  }
  void set_timeout(double seconds) { check(tutti_operator_set_timeout(get(), seconds)); }
  void set_function(const char* library, const char* symbol, tutti_launch_function function) {
    check(tutti_operator_set_function(get(), library, symbol, function));
  }
  void load_library(const char* library, const char* path) {
    check(tutti_operator_load_library(get(), library, path));
  }

 private:
  void declare(decltype(&tutti_operator_add_input) add, In data, std::vector<int64_t> shape) {
    if (shape.empty()) shape.push_back(static_cast<int64_t>(data.count));
    size_t count = 1;
    for (const int64_t length : shape) count *= static_cast<size_t>(length);
    detail::require(count == data.count, "the shape does not fit the buffer's length.");
    const tutti_operand operand{const_cast<void*>(data.data), shape.data(),
                                static_cast<uint32_t>(shape.size()), data.dtype};
    check(add(get(), &operand, 1));
  }
};

inline tutti_node add_launches(Graph& graph, const LaunchList& list, const Operator& op) {
  return detail::result_of<tutti_node>(tutti_graph_add_launches, graph.get(), list.get(), op.get());
}

}  // namespace v1
}  // namespace tutti

#endif
