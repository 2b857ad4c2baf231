// The entry points of copies and fills.

#include <cstring>

#include "acl/codes.hpp"
#include "acl/stream.hpp"

using namespace tutti::cann;

namespace {

Access destination(void* to, size_t room, size_t count) {
  if (count > room) fail_argument("{} bytes do not fit into a destination of {}.", count, room);
  return {"the destination", to, count, true};
}

std::array<Access, 2> checked_copy(const char* operation, const Access& to, const void* from,
                                   aclrtMemcpyKind kind) {
  if (kind < ACL_MEMCPY_HOST_TO_HOST || kind > ACL_MEMCPY_DEFAULT) {
    fail_argument("{} is not an aclrtMemcpyKind.", static_cast<int>(kind));
  }
  const auto side = [&](aclrtMemcpyKind with_device_here) {
    if (kind == ACL_MEMCPY_DEFAULT) return Side::either;
    return kind == with_device_here || kind == ACL_MEMCPY_DEVICE_TO_DEVICE ? Side::device
                                                                           : Side::host;
  };
  const Access source{"the source", from, to.bytes, false};
  check_access(operation, to, side(ACL_MEMCPY_HOST_TO_DEVICE));
  check_access(operation, source, side(ACL_MEMCPY_DEVICE_TO_HOST));
  return {to, source};
}

aclrtMemcpyKind kind_of(const aclrtMemcpyBatchAttr& attr) {
  const auto is_device = [](const aclrtMemLocation& location) {
    if (location.type < ACL_MEM_LOCATION_TYPE_HOST ||
        location.type > ACL_MEM_LOCATION_TYPE_UNREGISTERED) {
      fail_argument("{} is not an aclrtMemLocationType.", static_cast<int>(location.type));
    }
    return location.type == ACL_MEM_LOCATION_TYPE_DEVICE;
  };
  if (is_device(attr.srcLoc)) {
    return is_device(attr.dstLoc) ? ACL_MEMCPY_DEVICE_TO_DEVICE : ACL_MEMCPY_DEVICE_TO_HOST;
  }
  return is_device(attr.dstLoc) ? ACL_MEMCPY_HOST_TO_DEVICE : ACL_MEMCPY_HOST_TO_HOST;
}

}  // namespace

aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count,
                     aclrtMemcpyKind kind) {
  return acl([&] {
    checked_copy("aclrtMemcpy", destination(dst, destMax, count), src, kind);
    check(tutti_stream_copy(nullptr, dst, src, count));
  });
}

aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream) {
  return acl([&] {
    constexpr const char* kName = "aclrtMemcpyAsync";
    const std::shared_ptr<Stream> on = Stream::of(stream);
    on->use(kName, checked_copy(kName, destination(dst, destMax, count), src, kind), Side::either);
    check(tutti_stream_copy(on->for_declared(), dst, src, count));
  });
}

aclError aclrtMemcpyBatch(void** dsts, size_t* destMaxs, void** srcs, size_t* sizes,
                          size_t numBatches, aclrtMemcpyBatchAttr* attrs, size_t* attrsIndexes,
                          size_t numAttrs, size_t* failIndex) {
  return acl([&] {
    required(failIndex, "failIndex") = SIZE_MAX;
    if (numBatches == 0) return;
    required(dsts, "dsts");
    required(destMaxs, "destMaxs");
    required(srcs, "srcs");
    required(sizes, "sizes");
    if (numAttrs != 0) required(attrs, "attrs");
    for (size_t at = 0; at < numAttrs; ++at) {
      const size_t first = (&required(attrsIndexes, "attrsIndexes"))[at];
      if (first < numBatches && (at == 0 ? first == 0 : first > attrsIndexes[at - 1])) continue;
      fail_argument("attrsIndexes must rise from 0, and stay below the number of copies.");
    }
    aclrtMemcpyKind kind = ACL_MEMCPY_DEFAULT;
    for (size_t at = 0, next_attr = 0; at < numBatches; ++at) {
      *failIndex = at;
      if (next_attr < numAttrs && attrsIndexes[next_attr] == at) kind = kind_of(attrs[next_attr++]);
      checked_copy("aclrtMemcpyBatch", destination(dsts[at], destMaxs[at], sizes[at]), srcs[at],
                   kind);
    }
    *failIndex = SIZE_MAX;
    for (size_t at = 0; at < numBatches; ++at) {
      check(tutti_stream_copy(nullptr, dsts[at], srcs[at], sizes[at]));
    }
  });
}

aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
  return acl([&] {
    check_access("aclrtMemset", destination(devPtr, maxCount, count), Side::pinned);
    if (count != 0) std::memset(devPtr, value, count);
  });
}

aclError aclrtMemsetAsync(void* devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream) {
  return acl([&] {
    const std::shared_ptr<Stream> on = Stream::of(stream);
    on->use("aclrtMemsetAsync", std::array{destination(devPtr, maxCount, count)}, Side::pinned);
    if (count != 0) run_on(on->for_declared(), [=] { std::memset(devPtr, value, count); });
  });
}
