// What the machine does before each instruction: it counts it, and asks whether its registers hold
// known values that no other lane is changing.

#include "base/error.hpp"
#include "check/machine.hpp"

namespace tutti::check {
namespace {

using program::Instruction;
using program::Opcode;
using program::Register;

bool is_completion(const Instruction& i) {
  return i.opcode == Opcode::set_bits && (i.selector & program::kCompletes) != 0;
}

/// Calls use(register, role) for each register that `i` reads. Mere values have no role.
template <class Use>
void for_each_input(const Instruction& i, const program::Operand* operands, Use use) {
  const auto places = [&](size_t count) {
    for (const program::Operand& operand : std::span(operands + i.a, count)) {
      use(operand.rank, "a rank");
      use(operand.offset, "an address");
    }
  };
  if (i.opcode <= Opcode::max) {
    use(i.b, nullptr);
    use(i.c, nullptr);
  } else if (i.opcode >= Opcode::branch_equal && i.opcode <= Opcode::branch_less_equal) {
    use(i.b, "a branch");
    use(i.c, "a branch");
  } else if (program::is_transfer(i.opcode)) {
    use(i.c, "a length");
    if (program::is_conversion(i)) use(i.b, nullptr);
    places(i.opcode == Opcode::reduce ? i.outputs + i.b : 2);
  } else if (i.opcode >= Opcode::load && i.opcode <= Opcode::store) {
    if (i.opcode == Opcode::store) use(i.c, nullptr);
    places(1);
  } else if (i.opcode == Opcode::set_bits || i.opcode == Opcode::wait_bits) {
    use(i.c, "a mask");
    places(1);
  } else if (i.opcode == Opcode::send || i.opcode == Opcode::receive) {
    use(i.b, "a rank");
    use(i.c, "a length");
    places(1);
  } else if (i.opcode == Opcode::flush) {
    use(i.c, "a lag");
  } else {
    if (i.opcode == Opcode::lookup || i.opcode == Opcode::wait) use(i.b, "a rank");
    if (i.opcode == Opcode::wait || i.opcode == Opcode::wait_all) use(i.c, "a count");
  }
}

std::optional<Register> output_of(const Instruction& i) {
  if (i.opcode <= Opcode::lookup) return i.a;
  if (i.opcode == Opcode::load) return i.c;
  return {};
}

}  // namespace

bool Machine::enter(const Instruction& i) {
  pc_ = static_cast<uint32_t>(&i - thread_->lane.code);
  if (++history_.work > most_work_) [[unlikely]] {
    if (trace_ != nullptr) trace_->ending = Trace::too_long;
    keep(Finding::undecided,
         fmt::format("{} is still running at the checker's limit of steps. If no loop is endless, "
                     "check a smaller call.",
                     here()));
    throw Ended{};
  }
  Value* values = rank_->values.data();
  Value worst = Value::concrete;
  for_each_input(i, thread_->lane.operands, [&](Register index, const char* role) {
    if (values[index] == Value::concrete) [[likely]] {
      return;
    }
    worst = std::max(worst, values[index]);
    if (role == nullptr) return;
    // Another lane may be about to set it, which is a race.
    if (thread_->number != 0) use_registers(i);
    reject(index, role);
  });
  if (thread_->number != 0) use_registers(i);
  if (i.opcode <= Opcode::lookup) {
    values[i.a] = worst;
  } else if (program::is_transfer(i.opcode) && is_completion((&i)[1])) {
    branch_off(transfer_);
    actor_ = &transfer_;
  }
  return true;
}

void Machine::reject(Register index, const char* role) {
  if (rank_->values[index] == Value::undefined) {
    park(Finding::uninitialised,
         fmt::format("{} takes {} from a register that was never set.", here(), role));
  }
  park(Finding::undecided,
       fmt::format("{} takes {} from {}, whose values the checker does not know.", here(), role,
                   launches_.empty() ? "payload" : "data that is computed or sent while it runs"));
}

void Machine::use_registers(const Instruction& i) {
  const auto use = [&](Register index, bool writes) {
    if (!rank_->contested[index]) return;
    const Shadow::Actor actor{new_event(), thread_->clock};
    Shadow& uses = rank_->register_uses;
    if (const auto other = writes ? uses.write(index, 1, actor) : uses.read(index, 1, actor)) {
      end_with(Finding::race,
               fmt::format("{} {} a variable that another {} {} ({}), and nothing orders the two.",
                           here(), writes ? "sets" : "reads", name_lane(),
                           other->touch == Touch::write ? "sets" : "reads", name(other->event)));
    }
  };
  for_each_input(i, thread_->lane.operands,
                 [&](Register index, const char*) { use(index, false); });
  if (const auto output = output_of(i)) use(*output, true);
}

void Machine::find_contested_registers() {
  const program::Part& part = *rank_->part;
  constexpr uint32_t kSeveral = ~0U;
  std::vector<uint32_t> user(part.register_count);
  std::vector<bool> written(part.register_count);
  uint32_t lane = 0;
  const auto use = [&](Register index, const char* = nullptr) {
    user[index] = user[index] == 0 || user[index] == lane ? lane : kSeveral;
  };
  for (uint32_t pc = 0; pc < part.code.size(); ++pc) {
    const Instruction& i = part.code[pc];
    if (i.opcode == Opcode::fork) lane = pc + 1;
    if (i.opcode == Opcode::end_lane && part.code[lane - 1].a == pc + 1) lane = 0;
    if (lane == 0) continue;
    for_each_input(i, part.operands.data(), use);
    if (const auto output = output_of(i)) {
      use(*output);
      written[*output] = true;
    }
  }
  rank_->contested.resize(part.register_count);
  for (Register index = 0; index < part.register_count; ++index) {
    rank_->contested[index] = written[index] && user[index] == kSeveral;
  }
}

}  // namespace tutti::check
