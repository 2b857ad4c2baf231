// UCX keeps memory registered with an RDMA card until it hears that the pages have changed. That it
// hears can be shown without a card.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <ucm/api/ucm.h>

#include "base/arena.hpp"
#include "support/ranks.hpp"

namespace tutti::test {
namespace {

void expect_ucx_to_hear(const std::function<void(Arena&, std::span<std::byte>)>& change) {
  expect_all_passed(run_forked(1, [&](int) {
    Arena& arena = Arena::mine();
    static const std::span buffer(static_cast<std::byte*>(arena.allocate(kMiB)), kMiB);
    static bool heard = false;
    const auto on_unmap = [](ucm_event_type_t, ucm_event_t* event, void*) {
      heard |= event->vm_unmapped.address == buffer.data() && event->vm_unmapped.size == kMiB;
    };
    void* ucx = dlopen("libucp.so.0", RTLD_NOW);
    ASSERT_NE(ucx, nullptr);
    const auto listen =
        reinterpret_cast<decltype(&ucm_set_event_handler)>(dlsym(ucx, "ucm_set_event_handler"));
    ASSERT_EQ(listen(UCM_EVENT_VM_UNMAPPED, 0, on_unmap, nullptr), UCS_OK);
    change(arena, buffer);
    EXPECT_TRUE(heard);
  }));
}

TEST(UcxMemory, HearsOfAFreedBuffer) {
  expect_ucx_to_hear(
      [](Arena& arena, std::span<std::byte> buffer) { arena.release(buffer.data()); });
}

TEST(UcxMemory, HearsOfADetachedBuffer) {
  expect_ucx_to_hear([](Arena& arena, std::span<std::byte> buffer) {
    buffer.back() = std::byte{1};
    arena.quarantine(buffer);
    arena.detach_quarantined();
    EXPECT_EQ(buffer.back(), std::byte{1});
  });
}

}  // namespace
}  // namespace tutti::test
