// Allocation, virtual memory, and memory that is shared with another process.

#include <array>

#include "gate.hpp"

namespace tutti::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

size_t free_bytes() {
  size_t free = 0, total = 0;
  EXPECT_OK(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
  EXPECT_LE(free, total);
  return free;
}

aclrtMemLocation location_of(const void* pointer) {
  aclrtPtrAttributes attributes{};
  EXPECT_OK(aclrtPointerGetAttributes(pointer, &attributes));
  return attributes.location;
}

/// Reserved addresses for two pieces of physical memory, none of them mapped.
struct Virtual {
  Virtual() {
    aclrtPhysicalMemProp prop{.memAttr = ACL_HBM_MEM_HUGE,
                              .location = {0, ACL_MEM_LOCATION_TYPE_DEVICE}};
    EXPECT_OK(aclrtMemGetAllocationGranularity(&prop, ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM, &step));
    EXPECT_OK(aclrtReserveMemAddress(&start, 2 * step, 0, nullptr, 1));
    for (auto& piece : pieces) EXPECT_OK(aclrtMallocPhysical(&piece, step, &prop, 0));
  }
  int32_t* at(size_t place) const { return static_cast<int32_t*>(start) + place * step / 4; }
  aclError map(size_t place, size_t piece) const {
    return aclrtMapMem(at(place), step, 0, pieces[piece], 0);
  }

  size_t step = 0;
  void* start = nullptr;
  std::array<aclrtDrvMemHandle, 2> pieces{};
};

TEST(AclMemory, ADeviceHasTheMemoryThatTheVariableSays) {
  alone([] {
    EXPECT_GT(free_bytes(), 0);
    setenv("TUTTI_DEVICE_MEMORY_MB", "3", 1);
    void *block = nullptr, *more = nullptr;
    EXPECT_OK(aclrtMalloc(&block, 2 * kMiB, ACL_MEM_MALLOC_HUGE_FIRST_P2P));
    EXPECT_EQ(free_bytes(), kMiB);
    EXPECT_REFUSED(aclrtMalloc(&more, 2 * kMiB, ACL_MEM_TYPE_HIGH_BAND_WIDTH),
                   ACL_ERROR_RT_MEMORY_ALLOCATION, "TUTTI_DEVICE_MEMORY_MB");
    EXPECT_OK(aclrtSetDevice(1));
    EXPECT_EQ(free_bytes(), 3 * kMiB);
    EXPECT_OK(aclrtSetDevice(0));
    EXPECT_OK(aclrtFree(block));
    EXPECT_EQ(free_bytes(), 3 * kMiB);
    unsetenv("TUTTI_DEVICE_MEMORY_MB");
    EXPECT_EQ(aclrtMallocAlign32(&more, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST),
              ACL_ERROR_RT_MEMORY_ALLOCATION);
  });
}

TEST(AclMemory, Align32RoundsTheSizeUp) {
  alone([] {
    void* block = nullptr;
    EXPECT_OK(aclrtMallocAlign32(&block, 33, ACL_MEM_MALLOC_NORMAL_ONLY));
    EXPECT_OK(aclrtMemset(block, 100, 0, 64));
    EXPECT_EQ(aclrtMemset(block, 100, 0, 65), kRefused);
    EXPECT_OK(aclrtFree(block));
  });
}

TEST(AclMemory, APointerTellsWhereItLies) {
  alone([] {
    EXPECT_OK(aclrtSetDevice(5));
    const OnDevice device(blank(2));
    void* host = nullptr;
    EXPECT_OK(aclrtMallocHost(&host, 8));
    EXPECT_EQ(location_of(device.data() + 1).type, ACL_MEM_LOCATION_TYPE_DEVICE);
    EXPECT_EQ(location_of(device).id, 5);
    EXPECT_EQ(location_of(host).type, ACL_MEM_LOCATION_TYPE_HOST);
    EXPECT_EQ(location_of(&host).type, ACL_MEM_LOCATION_TYPE_UNREGISTERED);
    EXPECT_OK(aclrtFreeHost(host));
    EXPECT_EQ(location_of(host).type, ACL_MEM_LOCATION_TYPE_UNREGISTERED);
  });
}

TEST(AclMemory, ABatchMakesAllOfItsCopiesOrNone) {
  alone([] {
    const OnDevice a(blank(1)), b(blank(1));
    Ints values{1, 2, 3};
    std::array<void*, 2> to{a, b}, from{&values[0], &values[1]};
    std::array<size_t, 2> sizes{4, 8};
    aclrtMemcpyBatchAttr attr{.dstLoc = {0, ACL_MEM_LOCATION_TYPE_DEVICE}};
    size_t first = 0, failed = 0;
    const auto copy = [&] {
      return aclrtMemcpyBatch(to.data(), sizes.data(), from.data(), sizes.data(), 2, &attr, &first,
                              1, &failed);
    };
    EXPECT_EQ(copy(), kRefused);
    EXPECT_EQ(failed, 1);
    EXPECT_EQ(a.read(), blank(1));
    sizes[1] = 4;
    EXPECT_OK(copy());
    EXPECT_EQ((Ints{a.read()[0], b.read()[0]}), (Ints{1, 2}));
  });
}

TEST(AclVirtualMemory, StorageKeepsItsContentsFromOneMappingToTheNext) {
  alone([] {
    const size_t before = free_bytes();
    const Virtual memory;
    EXPECT_EQ(free_bytes(), before - 2 * memory.step);
    ASSERT_OK(memory.map(0, 0));
    *memory.at(0) = 7;
    EXPECT_OK(aclrtUnmapMem(memory.at(0)));
    ASSERT_OK(memory.map(0, 1));
    ASSERT_OK(memory.map(1, 0));
    EXPECT_EQ((Ints{*memory.at(0), *memory.at(1)}), (Ints{0, 7}));
    EXPECT_OK(aclrtMemset(memory.start, 2 * memory.step, 0, 2 * memory.step));
    for (const int one : {0, 1}) {
      EXPECT_OK(aclrtUnmapMem(memory.at(one)));
      EXPECT_OK(aclrtFreePhysical(memory.pieces[one]));
    }
    EXPECT_OK(aclrtReleaseMemAddress(memory.start));
    EXPECT_EQ(free_bytes(), before);
  });
}

TEST(AclVirtualMemory, MistakesAreRefused) {
  alone([] {
    const Virtual memory;
    EXPECT_REFUSED(fill_on(nullptr, memory.start, 0), kRefused, "not mapped");
    EXPECT_REFUSED(aclrtUnmapMem(memory.start), kRefused, "no mapping");
    EXPECT_REFUSED(memory.map(2, 0), kRefused, "aclrtReserveMemAddress");
    EXPECT_REFUSED(aclrtMapMem(memory.start, 2 * memory.step, 0, memory.pieces[0], 0), kRefused,
                   "do not fit");
    EXPECT_REFUSED(aclrtMapMem(memory.start, 100, 0, memory.pieces[0], 0), kRefused, "granularity");
    ASSERT_OK(memory.map(0, 0));
    EXPECT_REFUSED(memory.map(0, 1), kRefused, "mapped already");
    EXPECT_REFUSED(fill_on(nullptr, memory.start, 0, memory.step + 1), kRefused, "overruns");
    EXPECT_REFUSED(aclrtReleaseMemAddress(memory.start), kRefused, "still has a mapping");
  });
}

TEST(AclVirtualMemory, QueuedWorkKeepsWhatWasMappedForIt) {
  alone([] {
    const Virtual memory;
    const OnDevice out(blank(1));
    ASSERT_OK(memory.map(0, 0));
    *memory.at(0) = 7;
    const Gate gate(nullptr);
    EXPECT_OK(copy_on(nullptr, out, memory.start));
    EXPECT_OK(aclrtUnmapMem(memory.start));
    setenv("TUTTI_TIMEOUT", "0.01", 1);
    EXPECT_REFUSED(memory.map(0, 1), ACL_ERROR_RT_WAIT_TIMEOUT, "may still use");
    unsetenv("TUTTI_TIMEOUT");
    gate.open();
    EXPECT_OK(memory.map(0, 1));
    EXPECT_EQ(out.read(), Ints{7});
  });
}

TEST(AclIpc, AKeySharesMemoryUntilBothSidesHaveLetGo) {
  const Shared<std::array<std::array<char, 64>, 2>> keys;
  const Latch exported(1), written(1), freed(1), closed(1);
  on_ranks(2, Mode::processes, [&](int rank) {
    char* key = (*keys)[0].data();
    char* mapped_key = (*keys)[1].data();
    if (rank == 0) {
      const Virtual memory;
      EXPECT_OK(memory.map(0, 0));
      *memory.at(0) = 9;
      auto data = std::make_unique<OnDevice<>>(Ints{1, 2, 3});
      const void* address = *data;
      EXPECT_REFUSED(aclrtIpcMemGetExportKey(*data, 16, key, 64, 0), kRefused, "overruns");
      EXPECT_REFUSED(aclrtIpcMemGetExportKey(*data, 4, key, 8, 0), kRefused, "room");
      EXPECT_OK(aclrtIpcMemGetExportKey(data->data() + 1, 8, key, 64, 0));
      EXPECT_OK(aclrtIpcMemGetExportKey(memory.start, 4, mapped_key, 64, 0));
      exported.count_down();
      written.wait();
      EXPECT_EQ(data->read(), (Ints{1, -1, 3}));
      data.reset();
      EXPECT_OK(aclrtIpcMemClose(key));
      freed.count_down();
      closed.wait();
      EXPECT_EQ(new_int(0), address);
      return;
    }
    void *shared = nullptr, *other = nullptr;
    exported.wait();
    ASSERT_OK(aclrtIpcMemImportByKey(&other, mapped_key, 0));
    EXPECT_EQ(*static_cast<int32_t*>(other), 9);
    ASSERT_OK(aclrtIpcMemImportByKey(&shared, key, 0));
    EXPECT_EQ(aclrtMemset(shared, 12, 0, 12), kRefused);
    EXPECT_OK(aclrtMemset(shared, 4, 0xff, 4));
    written.count_down();
    freed.wait();
    EXPECT_EQ(static_cast<int32_t*>(shared)[1], 3);
    EXPECT_REFUSED(aclrtIpcMemImportByKey(&other, key, 0), kRefused, "names no shared memory");
    EXPECT_REFUSED(aclrtIpcMemImportByKey(&other, "rubbish", 0), kRefused,
                   "names no shared memory");
    EXPECT_OK(aclrtIpcMemClose(key));
    EXPECT_EQ(aclrtIpcMemClose(key), kRefused);
    closed.count_down();
  });
}

}  // namespace
}  // namespace tutti::test
