// How a group that may be reconfigured finds its next members.
#pragma once

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <set>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <unordered_set>
#include <variant>

#include "errors.hpp"

namespace tutti::python {

/// A communicator on its way from join() to a backend.
struct Joined {
  SharedComm comm;
};

class Reconfiguration {
 public:
  using List = std::vector<std::string>;
  using Set = std::unordered_set<std::string>;

  Reconfiguration() = default;
  Reconfiguration(c10::intrusive_ptr<c10d::Store> store, std::string handle)
      : store_(std::move(store)), handle_(std::move(handle)) {}

  bool is_allowed() const { return store_.defined(); }

  const std::string& handle() const {
    TORCH_CHECK(is_allowed(), "this group was made without enable_reconfigure=True.");
    return handle_;
  }

  /// Returns the members in the order of their new ranks. If it throws, nothing has changed.
  List accept(int64_t uuid, const std::variant<Set, List>& handles) {
    List members =
        std::visit([](const auto& all) { return List(all.begin(), all.end()); }, handles);
    if (std::holds_alternative<Set>(handles)) std::ranges::sort(members);
    TORCH_CHECK_VALUE(std::ranges::count(members, handle()) != 0,
                      "this rank's handle is not among the handles. Only members reconfigure.");
    TORCH_CHECK_VALUE(Set(members.begin(), members.end()).size() == members.size(),
                      "a handle is listed twice.");
    TORCH_CHECK(used_.insert(uuid).second, "the uuid ", uuid, " was already used. Pass a new one.");
    return members;
  }

  SharedComm meet(int64_t uuid, const List& members, double timeout) const {
    const pybind11::gil_scoped_acquire gil;
    const auto meet_again = pybind11::module_::import("tutti._backend").attr("meet_again");
    return meet_again(store_, uuid, members, handle_, timeout).cast<Joined>().comm;
  }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
  std::string handle_;
  std::set<int64_t> used_;
};

}  // namespace tutti::python
