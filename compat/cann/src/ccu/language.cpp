// The entry points of the CCU language's objects, operators and control flow.

#include <algorithm>

#include "ccu/recorder.hpp"

namespace AscendC::ccu {

namespace tree = tutti::cann::ccu;
using detail::Site;
using tree::Recorder;
using tree::throwing;

namespace detail {

uint64_t allocate(Pool pool, uint32_t count) {
  return throwing([&](Recorder& r) { return r.allocate(pool, count); });
}

uint64_t bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count) {
  return throwing([&](Recorder& r) { return r.bind(pool, reservation, first, count); });
}

uint64_t allocate_pair(uint64_t address, uint64_t token) {
  return throwing([&](Recorder& r) { return r.add_pair(address, token); });
}

uint64_t pair_with(uint64_t pair, uint64_t address, uint64_t token) {
  Recorder* recorder = Recorder::active();
  return recorder != nullptr ? recorder->pair_with(pair, address, token) : pair;
}

void set_call_site(Site site) noexcept {
  if (Recorder* recorder = Recorder::active()) recorder->call_sites().announce(site);
}

const char* last_refusal() {
  const Recorder* recorder = Recorder::active();
  return recorder != nullptr ? recorder->last_error().c_str() : tutti_last_error();
}

CcuResult check_array(const Variable* first, uint32_t size, uint32_t count) {
  const auto is_in_place = [&](const Variable& each) {
    return each.handle - first->handle == static_cast<uint64_t>(&each - first);
  };
  if (count != 0 && count <= size && std::all_of(first, first + count, is_in_place))
    return CCU_SUCCESS;
  return tree::primitive(
      [&](Recorder& r, const Site& site) {
        if (count == 0 || count > size) {
          tutti::cann::fail_argument("num is {}, but must be from 1 to the Array's size, {}.",
                                     count, size);
        }
        throw r.refuse(
            CCU_E_PARA,
            fmt::format("{}: an element of this Array was rebound by assigning a temporary, so its "
                        "Variables are not consecutive. Name the temporary, and assign that.",
                        tree::describe(site)));
      },
      {"Load or Store"});
}

void assign(uint64_t to, const Term& from) {
  throwing([&](Recorder& r) {
    r.add({tree::Copy{r.register_of(to), r.number_of(from)}, from.site});
    if (!from.is_constant && from.value == to) {
      r.slip("a register is copied to itself. Is one side an alias of the other?", from.site);
    }
  });
}

void calculate(uint64_t to, Operator op, uint64_t left, const Term& right) {
  throwing([&](Recorder& r) {
    tree::Number operand = r.number_of(right);
    if (operand.is_constant && op <= Operator::multiply && operand.value > UINT16_MAX) {
      operand.value &= UINT16_MAX;
      r.slip(
          fmt::format(
              "the constant {} is cut to 16 bits, which leaves {}. Assign it to a Variable first.",
              right.value, operand.value),
          right.site);
    }
    r.add({tree::Calculate{r.register_of(to), op, r.register_of(left), operand}, right.site});
  });
}

size_t open_if(const CondExpr& condition, Site site) {
  return throwing([&](Recorder& r) { return r.open_if(condition, site); });
}

size_t open_else(Site site) {
  return throwing([&](Recorder& r) { return r.open_else(site); });
}

size_t open_while(const CondExpr& condition, Site site) {
  return throwing([&](Recorder& r) { return r.open_while(condition, site); });
}

size_t open_do(Site site) {
  return throwing([&](Recorder& r) { return r.open_do(site); });
}

size_t close(size_t block) {
  throwing([&](Recorder& r) { r.close(block); });
  return 0;
}

CcuResult call(const Function& function, const Variable* arguments, size_t count) {
  set_call_site(function.site);
  return tree::primitive([&](Recorder& r, const Site& /*site*/) {
    r.call(function, {arguments, count});
  });
}

}  // namespace detail

Loop::Loop(const CcuLoopConfig& config, const Func& body, Site site)
    : handle(throwing([&](Recorder& r) { return r.add_loop(config, body, site); })) {}

Loop::Loop(Variable& loopCfg, const Func& body, Site site)
    : handle(throwing(
          [&](Recorder& r) { return r.add_loop(r.register_of(loopCfg.handle), body, site); })) {}

LoopGroup::LoopGroup(const CcuLoopGroupConfig& config, uint32_t maxLoopNum,
                     const std::vector<Loop>& loops, Site site)
    : handle(throwing([&](Recorder& r) { return r.add_group(config, maxLoopNum, loops, site); })) {}

LoopGroup::LoopGroup(Variable& parallelCfg, Variable& offsetCfg, uint32_t maxLoopNum,
                     const std::vector<Loop>& loops, Site site)
    : handle(throwing([&](Recorder& r) {
        const tree::Group::Packed words{r.register_of(parallelCfg.handle),
                                        r.register_of(offsetCfg.handle)};
        return r.add_group(words, maxLoopNum, loops, site);
      })) {}

}  // namespace AscendC::ccu
