#include "ccu/recorder.hpp"

#include <set>
#include <utility>

namespace tutti::cann::ccu {
namespace {

constexpr size_t kMostSlips = 16;

thread_local Recorder* recording = nullptr;
std::atomic<uint32_t> last_serial{0};

}  // namespace

std::string describe(const Site& site) {
  const std::string_view path = site.file;
  return fmt::format("{}:{}", path.substr(path.rfind('/') + 1), site.line);
}

Recorder::Recorder(Instance& instance) : instance_(instance), serial_(++last_serial) {
  if (recording != nullptr) fail_with(CCU_E_INTERNAL, "a kernel cannot register another.");
  recording = this;
}

Recorder::~Recorder() { recording = nullptr; }

Recorder* Recorder::active() { return recording; }

Recorder& Recorder::current() {
  if (recording == nullptr) {
    fail_with(CCU_E_PTR,
              "the CCU language works only in a kernel that HcommCcuKernelRegister calls.");
  }
  return *recording;
}

Failure Recorder::refuse(CcuResult code, const std::string& message) {
  Failure failure = logged(TUTTI_ERROR_INVALID_ARGUMENT, message);
  failure.code = code;
  if (!refusal_) refusal_ = failure;
  return failure;
}

void Recorder::refuse_at(const Site& site, const char* message) {
  refuse(CCU_E_PARA, fmt::format("{}: {}", describe(site), message));
}

void Recorder::slip(std::string message, const Site& site) {
  if (kernel_.slips.size() < kMostSlips) kernel_.slips.push_back({std::move(message), site});
}

void Recorder::note(const Failure& failure, const Site& site) {
  last_error_ = fmt::format("{}: {}", describe(site), failure.what());
  slip(fmt::format("this was refused, and the kernel went on: {}", failure.what()), site);
}

Kernel Recorder::finish() {
  close(0);
  for (const std::vector<Statement>& block : kernel_.blocks) {
    for (const Statement& statement : block) {
      const Do* loop = std::get_if<Do>(&statement.what);
      if (loop != nullptr && !loop->condition) {
        refuse_at(statement.site, "no CCU_WHILE directly follows the body of this CCU_DO.");
      }
    }
  }
  std::set<uint32_t> ids;
  for (const Kernel::Argument& argument : kernel_.arguments) ids.insert(argument.id);
  kernel_.argument_count = ids.size();
  for (const Kernel::Argument& argument : kernel_.arguments) {
    if (argument.id >= ids.size())
      refuse_at(argument.site, "the ids of LoadArg leave a gap below this one.");
  }
  if (refusal_) throw Failure(*refusal_);
  for (const Loop& loop : kernel_.loops) {
    if (!loop.in_a_group) slip("this Loop is in no LoopGroup, so it never runs.", loop.site);
  }
  return std::move(kernel_);
}

size_t Recorder::index_of(uint64_t handle, size_t count, const char* what) const {
  const uint64_t index = handle - handle_of(0);
  if (index >= count) fail_with(CCU_E_NOT_FOUND, "{} is not one that this kernel made.", what);
  return index;
}

void Recorder::check_room(size_t used, uint32_t more, uint32_t most, const char* what) {
  if (more > most - used)
    throw refuse(CCU_E_UNAVAIL, fmt::format("a kernel can have {} {}.", most, what));
}

uint64_t Recorder::allocate(Pool pool, uint32_t count) {
  if (pool == Pool::registers) {
    const size_t first = kernel_.registers.size();
    check_room(first, count, kMostRegisters, "Variables and Addresses");
    kernel_.registers.resize(first + count);
    return handle_of(first);
  }
  if (pool == Pool::events) {
    check_room(events_.size(), count, kMostEvents, "Events");
    for (uint32_t room = count; room > 0; --room) {
      events_.push_back({Flag::event, {kernel_.events++ * kWordBytes, room}});
    }
    return handle_of(events_.size() - count);
  }
  check_room(buffers_.size(), count, kMostBuffers, "CcuBuffers");
  for (uint32_t room = count; room > 0; --room)
    buffers_.push_back({kernel_.buffers++ * kBufferBytes, room});
  return handle_of(buffers_.size() - count);
}

uint64_t Recorder::bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count) {
  const bool of_events = pool == Pool::events;
  const auto words =
      instance_.reservation_of(reservation, of_events ? Instance::events : Instance::variables);
  if (!words) {
    fail_with(CCU_E_NOT_FOUND, "{:#x} is not a handle that {} gave for this instance.", reservation,
              of_events ? "HcommCcuEventAlloc" : "HcommCcuVariableAlloc");
  }
  if (uint64_t{first} + count > words->count) {
    fail_argument("the host has reserved {}, not {}.", words->count, uint64_t{first} + count);
  }
  if (of_events) check_room(events_.size(), count, kMostEvents, "Events");
  const uint64_t handle = of_events ? handle_of(events_.size()) : allocate(pool, count);
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t offset = words->offset + (first + i) * kWordBytes;
    if (of_events) {
      events_.push_back({Flag::reserved_event, {offset, words->count - first - i}});
    } else {
      kernel_.registers[register_of(handle + i)] = offset;
    }
  }
  return handle;
}

uint64_t Recorder::bind_register(uint64_t board_offset) {
  auto known = on_board_.find(board_offset);
  if (known == on_board_.end()) {
    known = on_board_.emplace(board_offset, register_of(allocate(Pool::registers, 1))).first;
    kernel_.registers[known->second] = board_offset;
  }
  return handle_of(known->second);
}

uint64_t Recorder::add_pair(uint64_t address, uint64_t token) {
  pairs_.push_back({address, token});
  return handle_of(pairs_.size() - 1);
}

uint64_t Recorder::pair_with(uint64_t pair, uint64_t address, uint64_t token) {
  const uint64_t index = pair - handle_of(0);
  if (index >= pairs_.size()) return pair;  // the C layer will refuse it
  const Pair made = pairs_[index];
  if (made.address == address && made.token == token) return pair;
  pairs_.push_back({address, token, made.token != token ? "token" : "addr"});
  return handle_of(pairs_.size() - 1);
}

Register Recorder::register_of(uint64_t handle) const {
  return index_of(handle, kernel_.registers.size(), "a Variable or an Address");
}

Number Recorder::number_of(const lang::detail::Term& term) const {
  return {term.is_constant ? term.value : register_of(term.value), term.is_constant};
}

Slot Recorder::buffer_of(CcuBufferHandle buffer) const {
  return buffers_[index_of(buffer, buffers_.size(), "a CcuBuffer")];
}

Flag Recorder::flag_of(CcuEventHandle event, uint16_t mask, bool waits) {
  Flag flag = events_[index_of(event, events_.size(), "an Event")];
  flag.mask = mask;
  if (flag.kind == Flag::reserved_event) {
    Kernel::BitsUsed& used = kernel_.reserved_events[flag.slot.offset];
    (waits ? used.awaited : used.set) |= mask;
  }
  return flag;
}

Memory Recorder::memory_of(uint64_t pair, int rank, const Site& site) {
  const Pair& members = pairs_[index_of(pair, pairs_.size(), "a LocalAddr or a RemoteAddr")];
  if (members.rebound != nullptr) {
    slip(
        fmt::format("the .{} of an address here was rebound by assigning a temporary, which copies "
                    "nothing. Name the temporary, and assign that.",
                    members.rebound),
        site);
  }
  return {rank, register_of(members.address), register_of(members.token)};
}

Channel Recorder::channel_of(ChannelHandle handle, CcuResult if_unknown) {
  if (const auto channel = instance_.channel_of(handle)) return *channel;
  const auto owner = Instance::behind(handle, Instance::channel);
  if (owner && owner->channel_of(handle)) {
    throw refuse(CCU_E_PARA, "a channel belongs to another communicator than the kernel.");
  }
  fail_with(if_unknown, "{:#x} is not a channel from HcclChannelAcquire.", handle);
}

void Recorder::add(Statement statement) {
  call_sites_.pass(statement.site);
  kernel_.blocks[open_.back().index].push_back(std::move(statement));
}

void Recorder::load_argument(Register to, uint32_t id, const Site& site) {
  if (id >= program::kMostArguments) {
    throw refuse(CCU_E_UNAVAIL, fmt::format("{}: a kernel can have {} arguments.", describe(site),
                                            program::kMostArguments));
  }
  for (const Kernel::Argument& earlier : kernel_.arguments) {
    if (earlier.to != to) continue;
    if (earlier.id == id) return;
    slip(fmt::format(
             "arguments {} and {} go to one register. Is one Variable an alias of the other?",
             earlier.id, id),
         site);
  }
  call_sites_.pass(site);
  kernel_.arguments.push_back({to, id, site});
}

BlockIndex Recorder::new_block() {
  kernel_.blocks.emplace_back();
  return kernel_.blocks.size() - 1;
}

BlockIndex Recorder::open(BlockIndex block, const Site& site) {
  if (in_loop_) slip("a Loop's body must hold no control flow.", site);
  open_.push_back({block, site});
  return block;
}

template <class T>
T* Recorder::last() {
  std::vector<Statement>& block = kernel_.blocks[open_.back().index];
  return block.empty() ? nullptr : std::get_if<T>(&block.back().what);
}

Comparison Recorder::comparison_of(const lang::CondExpr& condition) {
  if (!condition.right.is_constant && condition.right.value == condition.left) {
    slip("a register is compared with itself. Is one Variable an alias of the other?",
         condition.right.site);
  }
  return {condition.relation, register_of(condition.left), number_of(condition.right)};
}

BlockIndex Recorder::open_if(const lang::CondExpr& condition, const Site& site) {
  const BlockIndex body = new_block();
  add({If{comparison_of(condition), body}, site});
  return open(body, site);
}

BlockIndex Recorder::open_else(const Site& site) {
  const BlockIndex body = new_block();
  If* branch = last<If>();
  if (branch != nullptr && !branch->otherwise) {
    branch->otherwise = body;
  } else {
    refuse_at(site, "this CCU_ELSE does not directly follow the body of a CCU_IF.");
  }
  return open(body, site);
}

BlockIndex Recorder::open_while(const lang::CondExpr& condition, const Site& site) {
  const BlockIndex body = new_block();
  Do* loop = last<Do>();
  if (loop != nullptr && !loop->condition) {
    loop->condition = comparison_of(condition);
    open_.push_back({body, site, true});
    return body;
  }
  add({While{comparison_of(condition), body}, site});
  return open(body, site);
}

BlockIndex Recorder::open_do(const Site& site) {
  const BlockIndex body = new_block();
  add({Do{body}, site});
  return open(body, site);
}

void Recorder::close(BlockIndex block) {
  while (open_.size() > 1 && open_.back().index > block) {
    refuse_at(open_.back().site,
              "this body was left by break or return, which cannot be recorded.");
    open_.pop_back();
  }
  if (open_.back().stays_empty && !kernel_.blocks[block].empty()) {
    refuse_at(open_.back().site,
              "this CCU_WHILE closes the CCU_DO before it, so it can have no body.");
  }
  if (open_.size() > 1) open_.pop_back();
}

BlockIndex Recorder::record_body(const lang::detail::Function& function, lang::Variable* parameters,
                                 bool is_loop) {
  const BlockIndex body = new_block();
  const size_t depth = open_.size();
  const bool was_in_body = std::exchange(in_body_, true);
  in_loop_ = is_loop;
  open_.push_back({body, function.site});
  const auto leave = [&] {
    open_.resize(depth);
    in_body_ = was_in_body;
    in_loop_ = false;
  };
  try {
    function.body(parameters);
  } catch (...) {
    leave();
    throw;
  }
  close(body);
  leave();
  return body;
}

void Recorder::call(const lang::detail::Function& function,
                    std::span<const lang::Variable> arguments) {
  if (in_body_) {
    throw lang::detail::CcuException(CCU_E_INTERNAL,
                                     "CallFunc cannot be used in the body of a Func or a Loop.");
  }
  if (arguments.size() != function.arity) {
    fail_argument("the Func takes {} arguments, not {}.", function.arity, arguments.size());
  }
  for (const lang::Variable& argument : arguments) register_of(argument.handle);
  auto known = functions_.find(&function);
  if (known == functions_.end()) {
    // The body gets aliases, which it may rebind.
    std::vector<lang::Variable> parameters(function.arity);
    const BlockIndex body = record_body(function, std::vector(parameters).data(), false);
    known = functions_.emplace(&function, RecordedFunction{body, std::move(parameters)}).first;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    add({Copy{register_of(known->second.parameters[i].handle), {register_of(arguments[i].handle)}},
         function.site});
  }
  add({CallBody{known->second.body}, function.site});
}

uint64_t Recorder::add_loop(decltype(Loop::config) config, const lang::Func& body,
                            const Site& site) {
  if (in_loop_) fail_with(CCU_E_INTERNAL, "{}: Loops do not nest.", describe(site));
  if (body.function().arity != 0)
    fail_argument("{}: a Loop's Func takes no parameters.", describe(site));
  kernel_.loops.push_back({config, record_body(body.function(), nullptr, true), site});
  return handle_of(kernel_.loops.size() - 1);
}

uint64_t Recorder::add_group(decltype(Group::config) config, uint32_t most_instances,
                             const std::vector<lang::Loop>& loops, const Site& site) {
  if (in_loop_) fail_with(CCU_E_INTERNAL, "{}: Loops do not nest.", describe(site));
  // What is certain to run, and what the packed words could ask for.
  uint64_t certain = loops.size();
  uint64_t possible = std::min<uint64_t>(most_instances, loops.size() * 128);
  if (const auto* fixed = std::get_if<CcuLoopGroupConfig>(&config)) {
    const uint64_t cloned = loops.size() - std::min<uint64_t>(fixed->cloneLoopOffset, loops.size());
    possible = certain += cloned * fixed->cloneNum;
  }
  if (most_instances == 0 || most_instances < certain) {
    fail_argument("{}: maxLoopNum is {}, but must be at least {}.", describe(site), most_instances,
                  std::max<uint64_t>(certain, 1));
  }
  check_room(0, possible, program::kMostLanes, "instances in one LoopGroup");
  Group group{config, static_cast<uint32_t>(possible)};
  for (const lang::Loop& loop : loops)
    group.loops.push_back(index_of(loop.handle, kernel_.loops.size(), "a Loop"));
  for (const size_t index : group.loops) kernel_.loops[index].in_a_group = true;
  add({std::move(group), site});
  return handle_of(groups_++);
}

}  // namespace tutti::cann::ccu
