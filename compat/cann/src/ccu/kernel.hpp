// A recorded kernel: a tree of statements, in which every handle has been resolved.
#pragma once

#include <ccu/ccu_variable.hpp>
#include <deque>
#include <map>
#include <optional>
#include <tutti/program.hpp>
#include <variant>

namespace tutti::cann::ccu {

namespace lang = ::AscendC::ccu;
using lang::detail::Site;

inline constexpr uint64_t kBufferBytes = 4096;
inline constexpr uint32_t kMostBuffersToCombine = 8;

using Register = uint32_t;
using BlockIndex = size_t;

/// A register or a constant.
struct Number {
  uint64_t value;
  bool is_constant = false;
};

/// An event or a buffer. `room` counts it and those after it in its Array or reservation.
struct Slot {
  uint64_t offset;
  uint32_t room;
};

struct Flag {
  enum Kind : uint8_t { event, reserved_event, tag, notify } kind;
  Slot slot;
  uint16_t mask;
  int peer = -1;  ///< at the other end of a notify
};

struct Memory {
  int rank;
  Register address;
  Register token;
};

/// Of a transfer. A Slot is a buffer.
using End = std::variant<Memory, Slot>;

struct Comparison {
  lang::detail::Relation relation;
  Register left;
  Number right;
};

struct Copy {
  Register to;
  Number from;
};

struct Calculate {
  Register to;
  lang::detail::Operator op;
  Register left;
  Number right;
};

struct MoveWords {
  bool stores;
  Number address;
  std::vector<Register> registers;
};

struct Signal {
  bool waits;
  Flag flag;
};

struct WriteVariable {
  int peer;
  uint64_t offset;
  Register from;
};

struct Transfer {
  End to;
  End from;
  Register bytes;
  std::optional<program::Arithmetic> arithmetic;
  Flag done;
};

struct CombineBuffers {
  std::vector<Slot> buffers;
  tutti_dtype input_type;
  program::Arithmetic arithmetic;
  Register bytes;
  Flag done;
};

struct If {
  Comparison condition;
  BlockIndex body;
  std::optional<BlockIndex> otherwise;
};

struct While {
  Comparison condition;
  BlockIndex body;
};

struct Do {
  BlockIndex body;
  std::optional<Comparison> condition;  ///< from the closing CCU_WHILE
};

struct CallBody {
  BlockIndex body;
};

struct Loop {
  std::variant<CcuLoopConfig, Register> config;
  BlockIndex body;
  Site site;
  bool in_a_group = false;
};

struct Group {
  struct Packed {
    Register parallel;
    Register offsets;
  };
  std::variant<CcuLoopGroupConfig, Packed> config;
  uint32_t most_instances;
  std::vector<size_t> loops;
};

struct Statement {
  std::variant<Copy, Calculate, MoveWords, Signal, WriteVariable, Transfer, CombineBuffers, If,
               While, Do, CallBody, Group>
      what;
  Site site;
};

struct Kernel {
  struct Argument {
    Register to;
    uint32_t id;
    Site site;
  };
  /// A mistake that the language lets pass, and a check does not.
  struct Slip {
    std::string message;
    Site site;
  };
  struct BitsUsed {
    uint16_t set = 0;
    uint16_t awaited = 0;
  };

  /// The first is the kernel's own body.
  std::deque<std::vector<Statement>> blocks{1};
  /// Those of channels and of the host have an offset on the board.
  std::vector<std::optional<uint64_t>> registers;
  uint32_t events = 0;
  uint32_t buffers = 0;
  std::vector<Loop> loops;
  std::vector<Argument> arguments;
  uint32_t argument_count = 0;
  std::map<uint64_t, BitsUsed> reserved_events;  ///< by offset
  std::vector<Slip> slips;
};

class Instance;

/// `checked` adds what only a check needs.
void replay(const Kernel& kernel, Instance& instance, program::Builder& builder, bool checked);

}  // namespace tutti::cann::ccu
