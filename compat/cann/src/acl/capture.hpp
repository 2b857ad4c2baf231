// Streams' work that is kept in a graph, and what lies behind an aclmdlRI.
#pragma once

#include "acl/stream.hpp"

namespace tutti::cann {

class Model {
 public:
  static constexpr const char* kNoun = "the model";

  void execute(const Stream& stream) const;

 private:
  friend class Capture;
  struct Use {
    std::string name;
    const void* data;
    size_t bytes;
    bool writes;
    uint64_t serial;  ///< of the block that must still be there, or 0
  };

  Owned<tutti_graph, tutti_graph_destroy> graph_;
  std::vector<Use> uses_;
  bool meets_outside_work_ = false;
};

/// The streams of a capture keep it alive, from begin() to end().
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  static void begin(const Stream& stream);
  static std::shared_ptr<Model> end(const Stream& stream);

  void add(const Stream& stream);
  void use(std::string_view operation, std::span<const Access> accesses);
  /// External events order a replay's parts with other streams' work, so it is no single step.
  void meets_outside_work();
  Races& races() { return races_; }

 private:
  std::mutex mutex_;
  std::shared_ptr<Model> model_ = std::make_shared<Model>();
  std::vector<std::shared_ptr<const Stream>> streams_;  // the first began it
  Races races_;
};

}  // namespace tutti::cann
