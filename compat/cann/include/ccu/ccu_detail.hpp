// What the objects of the CCU language are made of. Kernels name only CcuException.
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

/// Makes an object for a handle, without allocating.
struct Existing {
  uint64_t handle;
};

// These return the first of `count` consecutive handles.
TUTTI_CANN_API uint64_t allocate(Pool pool, uint32_t count);
TUTTI_CANN_API uint64_t bind(Pool pool, uint64_t reservation, uint32_t first, uint32_t count);

TUTTI_CANN_API uint64_t allocate_pair(uint64_t address, uint64_t token);
TUTTI_CANN_API void assign(uint64_t to, const Term& from);
TUTTI_CANN_API void calculate(uint64_t to, Operator op, uint64_t left, const Term& right);

}  // namespace detail
}  // namespace ccu
}  // namespace AscendC
