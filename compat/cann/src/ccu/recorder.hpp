#pragma once

#include <ccu/ccu_primitives.hpp>
#include <span>

#include "ccu/call_sites.hpp"
#include "ccu/instance.hpp"
#include "ccu/kernel.hpp"

namespace tutti::cann::ccu {

// The pools of one kernel.
inline constexpr uint32_t kMostRegisters = 65536;
inline constexpr uint32_t kMostEvents = 16384;
inline constexpr uint32_t kMostBuffers = 4096;

/// "ring.cpp:42".
std::string describe(const Site& site);

/// Builds the Kernel that this thread's objects and primitives describe while it lives. A handle
/// carries its recorder's serial number, so one that is left from another kernel is unknown.
class Recorder {
 public:
  using Pool = lang::detail::Pool;

  explicit Recorder(Instance& instance);
  Recorder(const Recorder&) = delete;
  ~Recorder();

  /// Null outside a registration.
  static Recorder* active();
  static Recorder& current();

  /// Throws if the kernel cannot be registered.
  Kernel finish();
  /// What is certain to fail the registration, whatever the kernel does about it.
  const std::optional<Failure>& refusal() const { return refusal_; }
  Failure refuse(CcuResult code, const std::string& message);
  void slip(std::string message, const Site& site);
  /// A primitive has failed. That is a slip if the kernel goes on, and the likely cause if not.
  void note(const Failure& failure, const Site& site);
  const std::string& last_error() const { return last_error_; }

  Instance& instance() const { return instance_; }
  CallSites& call_sites() { return call_sites_; }

  // Objects

  uint64_t allocate(Pool pool, uint32_t count);
  uint64_t bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count);
  uint64_t bind_register(uint64_t board_offset);
  uint64_t add_pair(uint64_t address, uint64_t token);
  uint64_t pair_with(uint64_t pair, uint64_t address, uint64_t token);

  Register register_of(uint64_t handle) const;
  Number number_of(const lang::detail::Term& term) const;
  Slot buffer_of(CcuBufferHandle buffer) const;
  Flag flag_of(CcuEventHandle event, uint16_t mask, bool waits);
  Memory memory_of(uint64_t pair, int rank, const Site& site);
  Channel channel_of(ChannelHandle handle, CcuResult if_unknown = CCU_E_NOT_FOUND);

  // Statements

  void add(Statement statement);
  void load_argument(Register to, uint32_t id, const Site& site);
  bool in_loop() const { return in_loop_; }

  BlockIndex open_if(const lang::CondExpr& condition, const Site& site);
  BlockIndex open_else(const Site& site);
  BlockIndex open_while(const lang::CondExpr& condition, const Site& site);
  BlockIndex open_do(const Site& site);
  void close(BlockIndex block);

  void call(const lang::detail::Function& function, std::span<const lang::Variable> arguments);
  uint64_t add_loop(decltype(Loop::config) config, const lang::Func& body, const Site& site);
  uint64_t add_group(decltype(Group::config) config, uint32_t most_instances,
                     const std::vector<lang::Loop>& loops, const Site& site);

 private:
  struct OpenBlock {
    BlockIndex index;
    Site site;
    bool stays_empty = false;  ///< it is the semicolon after a CCU_DO's CCU_WHILE
  };
  struct Pair {
    uint64_t address;
    uint64_t token;
    const char* rebound = nullptr;  ///< the member that is not the one it was made with
  };
  struct RecordedFunction {
    BlockIndex body;
    std::vector<lang::Variable> parameters;
  };

  uint64_t handle_of(size_t index) const { return serial_ << 32 | index; }
  size_t index_of(uint64_t handle, size_t count, const char* what) const;
  void check_room(size_t used, uint32_t more, uint32_t most, const char* what);
  Comparison comparison_of(const lang::CondExpr& condition);

  BlockIndex new_block();
  BlockIndex open(BlockIndex block, const Site& site);
  /// The last statement of the innermost open block, if it is a T.
  template <class T>
  T* last();
  BlockIndex record_body(const lang::detail::Function& function, lang::Variable* parameters,
                         bool is_loop);
  void refuse_at(const Site& site, const char* message);

  Instance& instance_;
  uint64_t serial_;
  Kernel kernel_;
  std::optional<Failure> refusal_;
  std::string last_error_;
  CallSites call_sites_;

  std::vector<Flag> events_;
  std::vector<Slot> buffers_;
  std::vector<Pair> pairs_;
  std::map<uint64_t, Register> on_board_;
  std::map<const lang::detail::Function*, RecordedFunction> functions_;
  size_t groups_ = 0;

  std::vector<OpenBlock> open_{{0, {}}};
  bool in_body_ = false;  // of a Func or a Loop
  bool in_loop_ = false;
};

/// Runs a constructor's or an operator's work, whose failures are exceptions.
auto throwing(auto body) {
  try {
    return body(Recorder::current());
  } catch (const Failure& failure) {
    throw lang::detail::CcuException(ccu_code(failure), failure.what());
  }
}

/// Runs a primitive's work, whose failures are results.
CcuResult primitive(auto body, const EntryPoint& entry = {}) {
  Site site;
  try {
    Recorder& recorder = Recorder::current();
    site = recorder.call_sites().site_of(entry);
    body(recorder, site);
    return CCU_SUCCESS;
  } catch (const Failure& failure) {
    if (Recorder* recorder = Recorder::active()) recorder->note(failure, site);
    return ccu_code(failure);
  }
}

}  // namespace tutti::cann::ccu
