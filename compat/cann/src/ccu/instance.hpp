// What a communicator holds for its CCU kernels, and where that lies on its board.
#pragma once

#include <ccu/ccu_types.h>
#include <hccl/hccl_rank_graph.h>

#include <tutti/program.hpp>

#include "acl/device.hpp"
#include "hccl/communicator.hpp"

namespace tutti::cann::ccu {

inline constexpr uint64_t kWordBytes = sizeof(uint64_t);
/// Of a channel's notify words, and of its variables.
inline constexpr uint32_t kChannelRow = 8;
inline constexpr uint32_t kMostChannels = 1024;
/// Reserved variables, reserved events and tags together.
inline constexpr uint32_t kMostSharedWords = 16384;

/// The board starts with the channels' ends. Where one lies follows from its ranks and its number
/// alone, so the two sides need not talk.
struct Channel {
  /// Each notify word lies beside the variable of its index, so that they travel in one line.
  static constexpr uint64_t kEndBytes = 2 * kChannelRow * kWordBytes;
  static uint64_t notify(uint64_t end, uint32_t index) { return end + 2 * index * kWordBytes; }
  static uint64_t variable(uint64_t end, uint32_t index) { return notify(end, index) + kWordBytes; }

  int peer;
  uint64_t our_end;
  uint64_t their_end;
};

static_assert(kMostChannels * Channel::kEndBytes + kMostSharedWords * kWordBytes <=
              program::kBoardBytes);

/// Consecutive words of the board.
struct Reservation {
  uint64_t offset;
  uint32_t count;
};

struct Launchable {
  size_t number;  ///< in the instance's checker
  std::string name;
  uint32_t arguments;
};

enum class Checks : uint8_t {
  none,
  aside,     ///< a model of each kernel is checked, with stamped tokens, and the kernel runs
  gathered,  ///< TUTTI_CHECK=1 has the ranks check what they run, so they run the model
};

/// A handle holds its instance, its kind and an index, so a wrong or a stale one is recognised.
class Instance {
 public:
  enum Kind : uint8_t { itself, thread, channel, variables, events, kernel };

  Instance(uint32_t id, const std::shared_ptr<Communicator>& comm);

  static std::shared_ptr<Instance> of(HcclComm comm);
  /// Null unless `handle` is of that kind, and its communicator lives.
  static std::shared_ptr<Instance> behind(uint64_t handle, Kind kind);

  uint64_t handle() const { return handle_of(itself, 0); }
  int rank() const { return rank_; }
  int size() const { return size_; }
  std::shared_ptr<Communicator> comm() const;
  /// Whether the device is known to stand for this rank, and for no other of its communicator.
  bool is_alone_on(const Device* device) const { return device == device_ && !shares_device_; }

  /// All kernels run through it.
  tutti_kernel_checker* checker() const { return checker_.get(); }
  Checks checks() const { return checks_; }

  /// 0 is one host, and 1 the network.
  std::vector<uint32_t>& layers() { return layers_; }
  /// Null unless that layer joins the two ranks.
  CommLink* link(uint32_t layer, uint32_t from, uint32_t to);

  uint64_t acquire_thread(const std::shared_ptr<Stream>& stream);
  /// Null if the handle is unknown, or the stream has been destroyed.
  std::shared_ptr<Stream> stream_of(uint64_t handle);

  uint64_t acquire_channel(uint32_t peer, uint32_t number);
  std::optional<Channel> channel_of(uint64_t handle);

  uint64_t reserve(Kind kind, uint32_t count);
  std::optional<Reservation> reservation_of(uint64_t handle, Kind kind);
  uint64_t word_of_tag(const std::string& tag);
  /// The user's words for what lies at that offset of a rank's board.
  program::Name name_at(int rank, uint64_t offset);

  void start_registration();
  void check_registering();
  uint64_t add_kernel(Launchable launchable);
  void end_registration();
  /// It lives as long as the instance.
  const Launchable& kernel_of(uint64_t handle);

 private:
  uint64_t handle_of(Kind kind, size_t index) const;
  /// SIZE_MAX for a handle of another kind or instance.
  size_t index_of(uint64_t handle, Kind kind) const;
  uint64_t take_words(uint32_t count, const std::string& name, bool numbered);

  uint32_t id_;
  std::weak_ptr<Communicator> comm_;
  int rank_;
  int size_;
  std::vector<uint32_t> layers_{0};
  std::string name_;
  const Device* device_ = &Device::current();
  std::atomic<bool> shares_device_ = false;
  Checks checks_;
  Owned<tutti_kernel_checker, tutti_kernel_checker_destroy> checker_;

  std::mutex mutex_;
  std::map<std::pair<uint32_t, uint32_t>, CommLink> links_;
  std::vector<std::weak_ptr<Stream>> threads_;
  std::vector<bool> acquired_ = std::vector<bool>(kMostChannels);
  std::vector<Reservation> reservations_;
  std::map<std::string, uint64_t> tags_;
  std::map<uint64_t, program::Name> names_;  // of reservations and tags, by offset
  uint32_t words_taken_ = 0;
  std::vector<std::unique_ptr<Launchable>> kernels_;
  size_t launchable_ = 0;  // the kernels before this one
  bool registering_ = false;
};

CcuResult ccu_code(const Failure& failure);
CcuResult hcomm(auto body) { return guarded<ccu_code>(body); }

}  // namespace tutti::cann::ccu
