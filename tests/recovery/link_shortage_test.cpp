// A link that closes means that its peer has died, so this rank's own shortage must not close one.
#include <string>
#include <vector>

#include "base/error.hpp"
#include "recovery/faults.hpp"
#include "recovery/rationing.hpp"
#include "transport/net/link.hpp"

namespace tutti::test {
namespace {

// They fill the link's buffer more than once, and ever longer ones make it allocate.
constexpr uint32_t kFrames = 60;
constexpr size_t kLongerBy = 3;

// A peer that has sent the frames, and stays. It allocates only when it is made.
class SentFrames final : public Wire {
 public:
  SentFrames() {
    for (uint32_t number = 0; number < kFrames; ++number) {
      const Frame frame{.kind = number, .bytes = static_cast<uint32_t>(number * kLongerBy)};
      bytes_.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(frame.bytes, 'x');
    }
  }

  size_t receive(std::span<const iovec> parts) override {
    const size_t before = taken_;
    for (const iovec& part : parts) {
      ended_ |= part.iov_len == 0;  // as on a socket, reading nothing looks like the end
      taken_ += bytes_.copy(static_cast<char*>(part.iov_base), part.iov_len, taken_);
    }
    return taken_ - before;
  }
  size_t send(std::span<const iovec> /*parts*/) override { return 0; }
  bool ended() const override { return ended_; }
  bool broken() const override { return false; }
  bool watch(short /*events*/, std::vector<pollfd>& /*lines*/) override { return true; }

 private:
  std::string bytes_;
  size_t taken_ = 0;
  bool ended_ = false;
};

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
  int64_t room = 0;
  for (bool felt = true; felt; ++room) {
    Link link;
    Counter counter;
    auto wire = std::make_unique<SentFrames>();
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
