#pragma once

#include <lcal_api.h>
#include <lcal_types.h>

#include <memory>
#include <string>
#include <vector>

namespace tutti {
namespace cann {
class LcalRank;
}
}  // namespace tutti

namespace Lcal {

/// One rank of a communicator. The constructors only note their arguments: Init or InitThread
/// checks them and meets the other ranks.
class TUTTI_CANN_API LcalComm {
 public:
  LcalComm(int rank, int rankSize);
  LcalComm(int rank, int rankSize, int bufferSize);
  LcalComm(int rank, int rankSize, LcalUniqueId commId);
  /// A subgroup, which its members' numbers in the job name. `rank` is the caller's place among
  /// them.
  LcalComm(int rank, int rankSize, std::vector<int>& globalRanks);
  LcalComm(int rank, int rankSize, int commDomain, int bufferSize, int isEnableMagic);
  LcalComm(const LcalComm&) = delete;
  LcalComm& operator=(const LcalComm&) = delete;
  ~LcalComm();

  /// After one success, both do nothing.
  int Init();
  int InitThread(const std::string& uid = "default");

  int GetRank() const;
  int GetRankSize() const;
  int GetCommSize() const;    ///< the number of ranks too
  int GetBufferSize() const;  ///< MB

  /// Both give the one CommArgs, which initialisation fills in.
  CommArgs* GetCommArgs() const;
  GM_ADDR GetCommArgsPtr() const;
  /// The communicator's state and its last calls, as text.
  std::string PrintDFX() const;

 private:
  friend class tutti::cann::LcalRank;
  std::shared_ptr<tutti::cann::LcalRank> state_;
};

}  // namespace Lcal
