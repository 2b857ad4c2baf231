// There is no chip to profile, so these only check their arguments. TUTTI_TRACE records calls.

#include <acl/acl_prof.h>

#include "acl/codes.hpp"
#include "acl/device.hpp"

using namespace tutti::cann;

struct aclprofConfig {
  static constexpr const char* kNoun = "the profiling configuration";
};

namespace {

aclError check_config(const aclprofConfig* config) {
  return acl([&] { Handles<aclprofConfig>::find(const_cast<aclprofConfig*>(config)); });
}

}  // namespace

aclError aclprofInit(const char* profilerResultPath, size_t /*length*/) {
  return acl([&] { required(profilerResultPath, "profilerResultPath"); });
}

aclError aclprofFinalize() { return ACL_SUCCESS; }

aclprofConfig* aclprofCreateConfig(uint32_t* deviceIdList, uint32_t deviceNums,
                                   aclprofAicoreMetrics /*aicoreMetrics*/,
                                   const aclprofAicoreEvents* /*aicoreEvents*/,
                                   uint64_t /*dataTypeConfig*/) {
  void* config = nullptr;
  acl([&] {
    Device::check_distinct(reinterpret_cast<int32_t*>(deviceIdList), deviceNums);
    config = Handles<aclprofConfig>::add(std::make_shared<aclprofConfig>());
  });
  return static_cast<aclprofConfig*>(config);
}

aclError aclprofDestroyConfig(const aclprofConfig* config) {
  return acl([&] { Handles<aclprofConfig>::remove(const_cast<aclprofConfig*>(config)); });
}

aclError aclprofStart(const aclprofConfig* config) { return check_config(config); }

aclError aclprofStop(const aclprofConfig* config) { return check_config(config); }
