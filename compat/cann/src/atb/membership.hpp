#pragma once

#include <atb/atb_infer.h>

#include "hccl/communicator.hpp"

namespace tutti::cann {

/// The fields that all of ATB's parameters have, which say who takes part.
struct Membership {
  int rank;
  int size;
  int root;
  std::string backend;
  HcclComm given;
  atb::infer::CommMode mode;
  std::string table;
  std::string domain;
  std::shared_ptr<Communicator> joined = {};  ///< the library's, once it has been asked for

  static Membership of(const auto& p) {
    return Membership{p.rank,     p.rankSize, p.rankRoot,      p.backend,
                      p.hcclComm, p.commMode, p.rankTableFile, p.commDomain}
        .checked();
  }
  /// With no `given` one, the first call may have to wait for the other ranks.
  std::shared_ptr<Communicator> communicator();

 private:
  Membership checked();
  std::shared_ptr<Communicator> from_pool() const;
};

}  // namespace tutti::cann
