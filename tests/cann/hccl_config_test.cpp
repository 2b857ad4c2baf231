// HcclCommConfig as other people's binaries lay it out, and a communicator's memory.

#include <sys/mman.h>
#include <tutti/tutti.h>

#include <cstddef>
#include <cstring>

#include "fixtures.hpp"

namespace tutti::test {
namespace {

static_assert(offsetof(HcclCommConfig, hcclBufferSize) == 24);
static_assert(offsetof(HcclCommConfig, aclGraphZeroCopyEnable) == 312);
static_assert(offsetof(HcclCommConfig, hcclExecTimeOut) == 316);
static_assert(offsetof(HcclCommConfig, hcclAlgo) == 320);
static_assert(offsetof(HcclCommConfig, hcclRetryEnable) == 1920);
static_assert(offsetof(HcclCommConfig, hcclRetryParams) == 1970);
static_assert(offsetof(HcclCommConfig, hcclBufferName) == 2098);
static_assert(offsetof(HcclCommConfig, hcclQos) == 2228);

struct ConfigHeader {
  uint64_t size;
  uint32_t magic;
  uint32_t version;
  uint64_t zero;

  bool operator==(const ConfigHeader&) const = default;
};

TEST(HcclConfig, StartsWithItsHeaderAndNothingSet) {
  HcclCommConfig config;
  std::memset(&config, 1, sizeof config);
  HcclCommConfigInit(&config);
  ConfigHeader header{};
  std::memcpy(&header, &config, sizeof header);
  EXPECT_EQ(header, (ConfigHeader{2232, 0xf0f0f0f0, 10, 0}));
  EXPECT_THAT(
      (std::vector{config.hcclBufferSize, config.hcclDeterministic, config.hcclRdmaTrafficClass,
                   config.hcclRdmaServiceLevel, config.hcclQos}),
      ::testing::Each(0xffffffff));
  EXPECT_EQ(config.hcclExecTimeOut, -1);
  EXPECT_EQ(HcclGetCommConfigCapability(), 12U);
}

TEST(HcclConfig, NothingBeyondItsStatedSizeIsRead) {
  alone([] {
    // Version 6 has 312 bytes, and here an unreadable page follows them.
    const size_t page = getpagesize();
    auto* pages = static_cast<char*>(
        mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ASSERT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
    char* bytes = pages + page - 312;
    const ConfigHeader header{312, 0xf0f0f0f0, 6, 0};
    std::memcpy(bytes, &header, sizeof header);
    std::memset(bytes + 24, 0xff, 8);
    std::strcpy(bytes + 32, "weights");

    HcclRootInfo root;
    ASSERT_OK(HcclGetRootInfo(&root));
    HcclComm comm = nullptr;
    ASSERT_OK(
        HcclCommInitRootInfoConfig(1, &root, 0, reinterpret_cast<HcclCommConfig*>(bytes), &comm));
    char name[COMM_NAME_MAX_LENGTH] = "";
    EXPECT_OK(HcclGetCommName(comm, name));
    EXPECT_STREQ(name, "weights");
    EXPECT_OK(HcclCommDestroy(comm));
  });
}

TEST(HcclMemory, ABufferStaysOpenUntilItsLastRegistrationEnds) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    std::vector<char> buffer(300);
    // Only bytes that are open can be unregistered.
    const auto is_open = [&](size_t at) {
      return tutti_unregister(&buffer[at], 1) == TUTTI_OK &&
             tutti_register(&buffer[at], 1) == TUTTI_OK;
    };
    void* whole = nullptr;
    void* middle = nullptr;
    ASSERT_OK(HcclCommRegister(comm, buffer.data(), 300, &whole, 0));
    ASSERT_OK(HcclCommRegister(comm, &buffer[100], 100, &middle, 0));
    uint32_t peers[] = {0, 1};
    EXPECT_OK(HcclCommExchangeMem(comm, whole, peers, 1));
    EXPECT_REFUSED(HcclCommExchangeMem(comm, whole, peers, 2), HCCL_E_PARA, "no rank 1");

    EXPECT_OK(HcclCommDeregister(comm, whole));
    EXPECT_THAT((std::vector{is_open(99), is_open(100), is_open(199), is_open(200)}),
                ::testing::ElementsAre(false, true, true, false));
    EXPECT_REFUSED(HcclCommDeregister(comm, whole), HCCL_E_PARA, "deregistered");
    EXPECT_OK(HcclCommDeregister(comm, middle));
    EXPECT_FALSE(is_open(100));
  });
}

TEST(HcclMemory, HintsAreTakenAndRecoveryIsRefused) {
  on_hccl_ranks(1, Mode::processes, [](int, HcclComm comm) {
    char range[64];
    EXPECT_OK(HcclCommSetMemoryRange(comm, range, sizeof range, 0, 0));
    EXPECT_OK(HcclCommActivateCommMemory(comm, range, sizeof range, 0, nullptr, 0));
    EXPECT_OK(HcclCommDeactivateCommMemory(comm, range));
    EXPECT_OK(HcclCommUnsetMemoryRange(comm, range));
    EXPECT_REFUSED(HcclCommUnsetMemoryRange(nullptr, range), HCCL_E_PTR, "communicator");
    EXPECT_REFUSED(HcclCommResume(comm), HCCL_E_NOT_SUPPORT, "make another");
    EXPECT_REFUSED(HcclCommWorkingDevNicSet(comm, nullptr, nullptr, 0), HCCL_E_NOT_SUPPORT,
                   "HCCL_IF_IP");
  });
}

}  // namespace
}  // namespace tutti::test
