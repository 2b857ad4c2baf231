// What the objects of the CCU language are made of. Kernels name only CcuException, NoAllocTag and
// CCU_THROW_IF_FAILED.
#pragma once

#include <ccu/ccu_types.h>

#include <stdexcept>
#include <string>

namespace AscendC {
namespace ccu {
namespace detail {

class TUTTI_CANN_API CcuException : public std::runtime_error {
 public:
  CcuException(CcuResult result, const std::string& message)
      : std::runtime_error(message), code_(result) {}
  CcuResult code() const noexcept { return code_; }

 private:
  CcuResult code_;
};

/// A line of the kernel's source, for reports. It fills itself in.
struct Site {
  Site(const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}
  const char* file;
  int line;
};

/// Makes an object that allocates nothing. Its handle is of no use until it is given another.
struct NoAllocTag {};

/// Where an object was copied, if it was. A primitive has no parameter for its caller's line, but
/// it takes its objects by value, and so learns the line from them.
struct Copied {
  Site copied_at{nullptr, 0};
};

/// Says where the next call of the C layer is written. A null file withdraws that.
TUTTI_CANN_API void set_call_site(Site site) noexcept;

/// Lives as long as a primitive's call of the C layer.
class Call {
 public:
  Call() = default;
  explicit Call(const Copied& argument) {
    if (argument.copied_at.file != nullptr) set_call_site(argument.copied_at);
  }
  Call(const Call&) = delete;
  ~Call() { set_call_site({nullptr, 0}); }
};

/// It is 1. As a default argument it is evaluated by the caller, whose line it passes on.
inline uint16_t first_bit(Site site = {}) {
  set_call_site(site);
  return 1;
}

/// Why this thread's last call of the C layer failed.
TUTTI_CANN_API const char* last_refusal();

/// An operand: a register's handle, or a constant. Operators cannot have default arguments, so
/// they learn their line from the conversion to one of its subclasses.
struct Term {
  Term(uint64_t number, bool constant, Site where)
      : value(number), is_constant(constant), site(where) {}
  uint64_t value;
  bool is_constant;
  Site site;
};

template <class T>
struct Object : Term {
  Object(const T& object, Site where = {}) : Term(object.handle, false, where) {}
};

struct Constant : Term {
  Constant(uint64_t number, Site where = {}) : Term(number, true, where) {}
};

enum class Operator : uint8_t { add, subtract, multiply, bit_and, bit_or, bit_xor, left, right };
enum class Relation : uint8_t { equal, not_equal, less, less_equal, greater, greater_equal };

/// One operator's result, which only a T can take.
template <class T>
struct Expression {
  Operator op;
  uint64_t left;
  Term right;
};

enum class Pool : uint8_t { registers, events, buffers };

// These return the first of `count` consecutive handles.
TUTTI_CANN_API uint64_t allocate(Pool pool, uint32_t count);
TUTTI_CANN_API uint64_t bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count);

TUTTI_CANN_API uint64_t allocate_pair(uint64_t address, uint64_t token);
/// The pair that has these members: `pair`, unless one has been rebound.
TUTTI_CANN_API uint64_t pair_with(uint64_t pair, uint64_t address, uint64_t token);
TUTTI_CANN_API void assign(uint64_t to, const Term& from);
TUTTI_CANN_API void calculate(uint64_t to, Operator op, uint64_t left, const Term& right);

}  // namespace detail
}  // namespace ccu
}  // namespace AscendC

/// Throws a CcuException with this code and text, unless `result` is CCU_SUCCESS.
#define CCU_THROW_IF_FAILED(result, text)                                   \
  do {                                                                      \
    const ::CcuResult tutti_ccu_result = static_cast<::CcuResult>(result);  \
    if (tutti_ccu_result != CCU_SUCCESS)                                    \
      throw ::AscendC::ccu::detail::CcuException(tutti_ccu_result, (text)); \
  } while (false)
