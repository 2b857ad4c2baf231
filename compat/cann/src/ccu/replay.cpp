// Writes a recorded kernel as a Tutti program. Func calls are inlined, and the instances of a
// LoopGroup become lanes.

#include <array>

#include "ccu/instance.hpp"
#include "ccu/kernel.hpp"
#include "ccu/names.hpp"
#include "ccu/token.hpp"

namespace tutti::cann::ccu {
namespace {

using program::Builder;
using program::Condition;
using program::Place;
using program::Value;

constexpr uint64_t kMostRemoteBytes = 256 << 20;

/// Some bits of a packed word.
struct Field {
  unsigned low;
  unsigned width;

  constexpr uint64_t most() const { return (uint64_t{1} << width) - 1; }
  constexpr uint64_t mask() const { return most() << low; }
  Value of(Value word) const { return (low == 0 ? word : word >> low) & most(); }
};

constexpr Field kIterations{0, 13}, kIterationStep{13, 32};
constexpr Field kLoopCount{41, 7}, kFirstCloned{48, 7}, kClones{55, 7};
constexpr Field kEventStep{0, 10}, kBufferStep{10, 11}, kAddressStep{21, 32};

/// How far a copy's addresses, buffer numbers and event numbers lie from those recorded.
struct Shift {
  Value address = 0;
  Value buffer = 0;
  Value event = 0;

  Shift operator*(Value copy) const { return {address * copy, buffer * copy, event * copy}; }
};

class Replay {
 public:
  Replay(const Kernel& kernel, Builder& builder, bool checked)
      : kernel_(kernel),
        p_(builder),
        checked_(checked),
        board_(Builder::board(p_.rank())),
        flags_(p_.flags(kernel.events)),
        buffers_(p_.scratch(kernel.buffers * kBufferBytes)) {
    variables_.reserve(kernel.registers.size());
    for (size_t i = 0; i < kernel.registers.size(); ++i) variables_.push_back(p_.variable());
  }

  void run() {
    for (const Kernel::Slip& slip : kernel_.slips) {
      enter(slip.site);
      expect(false, slip.message);
    }
    for (const Kernel::Argument& argument : kernel_.arguments) {
      enter(argument.site);
      write(argument.to, p_.argument(argument.id));
    }
    run(BlockIndex{0});
  }

 private:
  void enter(const Site& site) { site_ = {site.file, site.line}; }

  void run(BlockIndex block) {
    for (const Statement& statement : kernel_.blocks[block]) {
      enter(statement.site);
      std::visit([&](const auto& what) { emit(what); }, statement.what);
    }
  }

  void expect(const Condition& condition, const std::string& message) {
    if (checked_) p_.expect(condition, message, site_);
  }
  void expect(bool holds, const std::string& message) {
    if (!holds) expect(Value(0) != 0, message);
  }

  Value read(Register index) {
    const std::optional<uint64_t>& offset = kernel_.registers[index];
    return offset ? p_.load(board_ + *offset, site_) : Value(variables_[index]);
  }
  Value read(const Number& number) {
    return number.is_constant ? number.value : read(static_cast<Register>(number.value));
  }

  void write(Register index, Value value) {
    const std::optional<uint64_t>& offset = kernel_.registers[index];
    offset ? p_.store(board_ + *offset, value, site_) : p_.set(variables_[index], value, site_);
  }

  Condition condition_of(const Comparison& comparison) {
    const Value a = read(comparison.left);
    const Value b = read(comparison.right);
    // In the order of Relation.
    return std::array{
        a == b, a != b, (a < b), a <= b, (a > b), a >= b}[static_cast<size_t>(comparison.relation)];
  }

  program::Bits bits_of(const Flag& flag, bool waits) {
    const uint64_t offset = flag.slot.offset;
    if (flag.kind == Flag::notify)
      return {Builder::board(waits ? p_.rank() : flag.peer) + offset, flag.mask};
    if (flag.kind == Flag::tag) return {board_ + offset, flag.mask, true};

    const Value shifted = shift_.event * kWordBytes + offset;
    const Condition inside = shift_.event < flag.slot.room;
    if (flag.kind == Flag::event) {
      if (lane_) expect(inside, "a Loop's copy runs past the end of its Array of Events.");
      return {flags_ + shifted, flag.mask};
    }
    if (lane_)
      p_.require(inside, "a Loop's copy runs past the events that the host reserved.", site_);
    const Kernel::BitsUsed& used = kernel_.reserved_events.at(offset);
    return {board_ + shifted, flag.mask, (flag.mask & used.set & used.awaited) != flag.mask};
  }

  Place place_of(const Slot& buffer, Value bytes) {
    const Value shift = shift_.buffer * kBufferBytes;
    if (checked_) {
      const uint64_t room = buffer.room * kBufferBytes;
      if (lane_)
        expect(shift < room, "a Loop's copy runs past the end of its Array of CcuBuffers.");
      expect(bytes <= room - shift,
             "the length runs past the end of the CcuBuffer, or of its Array.");
    }
    return buffers_ + (shift + buffer.offset);
  }

  Place place_of(const Memory& memory, Value bytes) {
    if (checked_) {
      const bool remote = memory.rank != p_.rank();
      const std::string name = remote ? "the remote token" : "the local token";
      if (remote) expect(bytes <= kMostRemoteBytes, "a remote transfer is longer than 256 MiB.");
      const Value given = read(memory.token);
      const Value stamp = given & token::kStampMask;
      expect((given >> token::kMarkShift) == token::kMark,
             name + " is not from HcommCcuGetMemToken.");
      expect(stamp != token::kStale, name + " is stale: its memory has been freed.");
      p_.when(
          stamp != token::kUnstamped,
          [&] {
            expect(stamp == token::stamp_of(memory.rank),
                   fmt::format("{} is not rank {}'s.", name, memory.rank));
          },
          {}, site_);
    }
    return Builder::memory(memory.rank, read(memory.address) + shift_.address);
  }

  Value length_of(Register index, tutti_dtype dtype) {
    const Value bytes = read(index);
    expect(bytes != 0, "the length is zero.");
    if (checked_)
      expect(bytes % tutti_dtype_size(dtype) == 0, "the length is no whole number of elements.");
    return bytes;
  }

  void emit(const Copy& copy) { write(copy.to, read(copy.from)); }

  void emit(const Calculate& calculation) {
    // In the order of Operator.
    constexpr std::array<Value (*)(Value, Value), 8> kOperators = {
        program::operator+, program::operator-, program::operator*, program::operator&,
        program::operator|, program::operator^, program::operator<<, program::operator>> };
    const Value left = read(calculation.left);
    write(calculation.to,
          kOperators[static_cast<size_t>(calculation.op)](left, read(calculation.right)));
  }

  void emit(const MoveWords& move) {
    const Place first = Builder::memory(p_.rank(), read(move.address));
    for (size_t i = 0; i < move.registers.size(); ++i) {
      const Place word = first + i * kWordBytes;
      move.stores ? p_.store(word, read(move.registers[i]), site_)
                  : write(move.registers[i], p_.load(word, site_));
    }
  }

  void emit(const Signal& signal) {
    const program::Bits bits = bits_of(signal.flag, signal.waits);
    if (!signal.waits) return p_.set_bits(bits, site_);
    p_.wait_bits(bits, signal.flag.kind == Flag::notify ? signal.flag.peer : p_.rank(), site_);
  }

  void emit(const WriteVariable& put) {
    p_.store(Builder::board(put.peer) + put.offset, read(put.from), site_);
  }

  void emit(const Transfer& transfer) {
    const Value bytes =
        length_of(transfer.bytes, transfer.arithmetic ? transfer.arithmetic->dtype : TUTTI_UINT8);
    const auto locate = [&](const auto& end) { return place_of(end, bytes); };
    const Place to = std::visit(locate, transfer.to);
    const Place from = std::visit(locate, transfer.from);
    const auto is_local = [&](const End& end) {
      const Memory* memory = std::get_if<Memory>(&end);
      return memory != nullptr && memory->rank == p_.rank();
    };
    if (checked_ && is_local(transfer.to) && is_local(transfer.from)) {
      expect(min(to.offset - from.offset, from.offset - to.offset) >= bytes,
             "the source and the destination overlap.");
    }
    const program::Bits done = bits_of(transfer.done, false);
    if (transfer.arithmetic) {
      p_.accumulate(to, from, bytes, transfer.arithmetic, site_);
    } else {
      p_.copy(to, from, bytes, site_);
    }
    p_.on_completion(done, site_);
  }

  void emit(const CombineBuffers& combine) {
    const Value bytes = length_of(combine.bytes, combine.input_type);
    const tutti_dtype wide = combine.arithmetic.dtype;
    const size_t growth = tutti_dtype_size(wide) / tutti_dtype_size(combine.input_type);
    const std::string too_long = "LocalReduce takes at most 4096 bytes from each buffer.";
    growth == 1 ? expect(bytes <= kBufferBytes, too_long)
                : p_.require(bytes <= kBufferBytes, too_long, site_);
    const Value result_bytes = bytes * growth;
    const program::Bits done = bits_of(combine.done, false);
    std::vector<Place> inputs;
    inputs.reserve(combine.buffers.size());
    for (const Slot& buffer : combine.buffers)
      inputs.push_back(place_of(buffer, inputs.empty() ? result_bytes : bytes));
    const Place result = inputs.front();
    if (growth > 1) {
      const Value count = bytes / tutti_dtype_size(combine.input_type);
      for (size_t i = 0; i < inputs.size(); ++i) {
        p_.widen(widened(i), wide, inputs[i], combine.input_type, count, site_);
        inputs[i] = widened(i);
      }
    }
    p_.reduce({result}, inputs, result_bytes, combine.arithmetic, site_);
    // This changes nothing. To a check it leaves only the result pending, and not our own scratch.
    if (checked_ && growth > 1)
      p_.reduce({result}, {result}, result_bytes, combine.arithmetic, site_);
    p_.on_completion(done, site_);
  }

  /// Room for one buffer's widened elements. Lanes of one number never run at once, so they share.
  Place widened(size_t buffer) {
    const std::pair key(lane_.value_or(0), buffer);
    auto known = widened_.find(key);
    if (known == widened_.end())
      known = widened_.emplace(key, p_.scratch(kBufferBytes * sizeof(float))).first;
    return known->second;
  }

  void emit(const If& branch) {
    Builder::Body otherwise;
    if (branch.otherwise) otherwise = [this, block = *branch.otherwise] { run(block); };
    p_.when(
        condition_of(branch.condition), [&] { run(branch.body); }, otherwise, site_);
  }

  void emit(const While& loop) {
    p_.repeat_while([&] { return condition_of(loop.condition); }, [&] { run(loop.body); }, site_);
  }

  void emit(const Do& loop) {
    const program::Site site = site_;
    const program::Variable again = p_.variable();
    p_.set(again, 1, site);
    p_.repeat_while([&] { return again != 0; },
                    [&] {
                      run(loop.body);
                      site_ = site;
                      p_.set(again, 0, site);
                      if (loop.condition)
                        p_.when(
                            condition_of(*loop.condition), [&] { p_.set(again, 1, site); }, {},
                            site);
                    },
                    site);
  }

  void emit(const CallBody& call) { run(call.body); }

  void emit(const Group& group) {
    std::visit([&](const auto& config) { emit(group, config); }, group.config);
  }

  void emit(const Group& group, const CcuLoopGroupConfig& config) {
    expect(group.loops.size() <= kLoopCount.most() && config.cloneNum <= kClones.most() &&
               config.cloneLoopOffset <= kFirstCloned.most() &&
               config.eventOffset <= kEventStep.most() &&
               config.ccuBufferOffset <= kBufferStep.most(),
           "a field of the LoopGroupConfig overflows its packed form.");
    const Shift step{config.addrOffset, config.ccuBufferOffset, config.eventOffset};
    const size_t count = group.loops.size();
    lanes(group, [&](size_t lane) {
      if (lane < count) return run_instance(group.loops[lane], {});
      const size_t cloned = count - config.cloneLoopOffset;
      run_instance(group.loops[config.cloneLoopOffset + (lane - count) % cloned],
                   step * (1 + (lane - count) / cloned));
    });
  }

  // The words say only at run time which instances there are, so each lane works out its own.
  void emit(const Group& group, const Group::Packed& words) {
    const program::Site site = site_;
    const Value parallel = read(words.parallel);
    const Value offsets = read(words.offsets);
    expect_only(parallel, {kLoopCount, kFirstCloned, kClones}, "parallelCfg");
    expect_only(offsets, {kEventStep, kBufferStep, kAddressStep}, "offsetCfg");
    const Value count = kLoopCount.of(parallel);
    const Value first_cloned = min(kFirstCloned.of(parallel), count);
    const Value cloned = count - first_cloned;
    const Value instances = count + cloned * kClones.of(parallel);
    p_.require(count <= group.loops.size(),
               "parallelCfg counts more loops than the LoopGroup lists.", site);
    p_.require(instances <= group.most_instances,
               "parallelCfg asks for more instances than maxLoopNum.", site);
    const Shift step{kAddressStep.of(offsets), kBufferStep.of(offsets), kEventStep.of(offsets)};

    lanes(group, [&](size_t lane) {
      p_.when(
          lane < instances,
          [&] {
            // The loops before the first cloned one have a lane each, and the rest take turns.
            const Value single = min(lane, first_cloned);
            const Value loop = single + (lane - single) % cloned;
            const Shift shift = step * ((lane - single) / cloned);
            for (size_t listed = 0; listed < group.loops.size() && listed <= lane; ++listed) {
              p_.when(
                  loop == listed, [&] { run_instance(group.loops[listed], shift); }, {}, site);
            }
          },
          {}, site);
    });
  }

  void expect_only(Value word, std::initializer_list<Field> fields, const std::string& name) {
    if (!checked_) return;
    uint64_t used = 0;
    for (const Field& field : fields) used |= field.mask();
    expect((word & ~used) == 0, name + " has bits outside its fields. Does one overflow?");
  }

  void lanes(const Group& group, const std::function<void(size_t lane)>& body) {
    p_.lanes(
        static_cast<int>(group.most_instances), [&](int lane) { body(lane_.emplace(lane)); },
        site_);
    lane_.reset();
    shift_ = {};
  }

  void run_instance(size_t index, const Shift& shift) {
    const Loop& loop = kernel_.loops[index];
    enter(loop.site);
    Value iterations = 0;
    Value step = 0;
    if (const auto* config = std::get_if<CcuLoopConfig>(&loop.config)) {
      expect(config->iterNum <= kIterations.most() && config->addrOffset <= kIterationStep.most(),
             "a field of the LoopConfig overflows its packed form.");
      iterations = config->iterNum;
      step = config->addrOffset;
    } else {
      const Value word = read(std::get<Register>(loop.config));
      expect_only(word, {kIterations, kIterationStep}, "loopCfg");
      iterations = kIterations.of(word);
      step = kIterationStep.of(word);
    }
    expect(iterations != 0, "a Loop's iterNum is zero.");
    p_.repeat(
        iterations,
        [&](Value iteration) {
          shift_ = {shift.address + iteration * step, shift.buffer, shift.event};
          run(loop.body);
        },
        site_);
  }

  const Kernel& kernel_;
  Builder& p_;
  bool checked_;
  Place board_;
  Place flags_;
  Place buffers_;
  std::vector<program::Variable> variables_;
  std::map<std::pair<size_t, size_t>, Place> widened_;  // by lane and buffer

  program::Site site_;
  std::optional<size_t> lane_;
  Shift shift_;
};

}  // namespace

void replay(const Kernel& kernel, Instance& instance, Builder& builder, bool checked) {
  Replay(kernel, builder, checked).run();
  if (checked) give_names(kernel, instance, builder);
}

}  // namespace tutti::cann::ccu
