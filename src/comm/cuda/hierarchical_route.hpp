#pragma once

#include "comm/cuda/host_route.hpp"
#include "comm/cuda/kernel_route.hpp"

namespace tutti::cuda {

/// Takes reductions across hosts whose cards reach each other, with the bits of the CPU's.
///
/// Rail j is the j-th rank of every host, and a smaller host's ranks carry several rails each. A
/// chunk is dealt to the rails. A host's cards reduce each rail's part onto the card that carries
/// it, and only that card copies it to host memory. The rail's ranks reduce those partial results
/// over the network, and the cards hand the outcome round.
class HierarchicalRoute {
 public:
  /// By rail: a communicator of its ranks in the hosts' order, or null if this rank is not on it.
  using Rails = std::vector<std::shared_ptr<Communicator>>;
  /// A collective.
  static Rails make_rails(Communicator& communicator);

  HierarchicalRoute(Communicator& communicator, Rails rails, KernelRoute& kernels, HostRoute& host,
                    Watcher& watcher);

  bool serves(const Call& call) const;
  void enqueue(const Queue& queue, const Call& call);

 private:
  struct Segment;
  class Reduction;

  void run_on_rail(size_t rail, const tutti_call& given, Algorithm forced) const;

  Communicator& communicator_;
  Rails rails_;
  KernelRoute& kernels_;
  HostRoute& host_;
  Watcher& watcher_;
};

}  // namespace tutti::cuda
