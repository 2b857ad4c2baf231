// A link that closes means that its peer has died, so this rank's own shortage must not close one.
#include <string>
#include <vector>

#include "base/error.hpp"
#include "fuzz/tape.hpp"
#include "recovery/faults.hpp"
#include "recovery/rationing.hpp"
#include "transport/net/link.hpp"

namespace tutti::test {
namespace {

// They fill the link's buffer more than once, and ever longer ones make it allocate.
constexpr uint32_t kFrames = 60;
constexpr size_t kLongerBy = 3;

std::string sent_frames() {
  std::string bytes;
  for (uint32_t number = 0; number < kFrames; ++number) {
    const Frame frame{.kind = number, .bytes = static_cast<uint32_t>(number * kLongerBy)};
    bytes.append(pack(frame)).append(frame.bytes, 'x');
  }
  return bytes;
}

struct Counter final : Link::Receiver {
  bool take(const Frame& frame, std::span<std::byte> payload) override {
    const bool is_next = frame.kind == taken++ && payload.size() == frame.kind * kLongerBy;
    last.assign(payload.begin(), payload.end());  // a receiver may run short too
    return is_next;
  }

  uint32_t taken = 0;
  std::vector<std::byte> last;
};

TEST(Shortage, NeverMakesALinkTakeItsPeerForDead) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers have their own heap";
  const std::string sent = sent_frames();
  int64_t room = 0;
  for (bool felt = true; felt; ++room) {
    fuzz::Tape tape{.unread = sent};
    Link link;
    Counter counter;
    std::unique_ptr<Wire> wire = tape.wire();
    heap_comes_back = true;
    allocations_left = room;
    felt = !if_memory_allows([&] {
      link.attach(std::move(wire));
      link.receive(counter);
    });
    allocations_left = -1;
    heap_comes_back = has_refused = false;  // other tests' ranks inherit them

    while (link.receive(counter)) {
    }
    EXPECT_FALSE(link.closed()) << "room " << room;
    EXPECT_EQ(counter.taken, link.attached() ? kFrames : 0) << "room " << room;
  }
  EXPECT_GT(room, kFrames) << "too few shortages were felt";
}

}  // namespace
}  // namespace tutti::test
