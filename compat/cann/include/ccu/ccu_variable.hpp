#pragma once

#include <ccu/ccu_detail.hpp>

namespace AscendC {
namespace ccu {

/// A comparison that is made when the kernel runs.
struct CondExpr {
  detail::Relation relation;
  uint64_t left;
  detail::Term right;
};

/// A 64-bit register. Constructing one from another makes an alias, assigning one records a copy,
/// and assigning a temporary rebinds it. Constants beside + - * have 16 bits.
class Variable : public detail::Copied {
  using Other = detail::Object<Variable>;
  using Constant = detail::Constant;
  using Result = detail::Expression<Variable>;
  using Op = detail::Operator;
  using Is = detail::Relation;

 public:
  static constexpr detail::Pool kPool = detail::Pool::registers;

  Variable() : handle(detail::allocate(kPool, 1)) {}
  explicit Variable(CcuVariableHandle reserved, uint32_t index = 0)
      : handle(detail::bind(kPool, reserved, index, 1)) {}
  explicit Variable(detail::NoAllocTag /*unused*/) : handle(0) {}
  Variable(const Variable& other, detail::Site site = {}) noexcept
      : Copied{site}, handle(other.handle) {}
  Variable(Variable&& other, detail::Site site = {}) noexcept
      : Copied{site}, handle(other.handle) {}

  void operator=(Variable&& other) noexcept { handle = other.handle; }
  void operator=(Other other) const { detail::assign(handle, other); }
  // Only temporaries get the exact match, so that the overload above can see the line.
  void operator=(const Variable& other) const&& { detail::assign(handle, Other(other)); }
  void operator=(Constant value) const { detail::assign(handle, value); }
  void operator=(const Result& r) const { detail::calculate(handle, r.op, r.left, r.right); }

  // clang-format off
  Result operator+(Other b) const    { return {Op::add, handle, b}; }
  Result operator+(Constant b) const { return {Op::add, handle, b}; }
  Result operator-(Other b) const    { return {Op::subtract, handle, b}; }
  Result operator-(Constant b) const { return {Op::subtract, handle, b}; }
  Result operator*(Other b) const    { return {Op::multiply, handle, b}; }
  Result operator*(Constant b) const { return {Op::multiply, handle, b}; }
  Result operator&(Other b) const    { return {Op::bit_and, handle, b}; }
  Result operator|(Other b) const    { return {Op::bit_or, handle, b}; }
  Result operator^(Other b) const    { return {Op::bit_xor, handle, b}; }
  Result operator<<(Other b) const   { return {Op::left, handle, b}; }
  Result operator>>(Other b) const   { return {Op::right, handle, b}; }

  void operator+=(Other b) const    { *this = *this + b; }
  void operator+=(Constant b) const { *this = *this + b; }
  void operator-=(Other b) const    { *this = *this - b; }
  void operator-=(Constant b) const { *this = *this - b; }
  void operator*=(Other b) const    { *this = *this * b; }
  void operator*=(Constant b) const { *this = *this * b; }
  void operator&=(Other b) const    { *this = *this & b; }
  void operator|=(Other b) const    { *this = *this | b; }
  void operator^=(Other b) const    { *this = *this ^ b; }
  void operator<<=(Other b) const   { *this = *this << b; }
  void operator>>=(Other b) const   { *this = *this >> b; }

  CondExpr operator==(Constant b) const { return {Is::equal, handle, b}; }
  CondExpr operator!=(Constant b) const { return {Is::not_equal, handle, b}; }
  CondExpr operator<(Other b) const     { return {Is::less, handle, b}; }
  CondExpr operator<(Constant b) const  { return {Is::less, handle, b}; }
  CondExpr operator<=(Other b) const    { return {Is::less_equal, handle, b}; }
  CondExpr operator<=(Constant b) const { return {Is::less_equal, handle, b}; }
  CondExpr operator>(Other b) const     { return {Is::greater, handle, b}; }
  CondExpr operator>(Constant b) const  { return {Is::greater, handle, b}; }
  CondExpr operator>=(Other b) const    { return {Is::greater_equal, handle, b}; }
  CondExpr operator>=(Constant b) const { return {Is::greater_equal, handle, b}; }
  // clang-format on

  // Symmetric, or C++20 would find the reversed form as good a match.
  friend CondExpr operator==(Other a, Other b) { return {Is::equal, a.value, b}; }
  friend CondExpr operator!=(Other a, Other b) { return {Is::not_equal, a.value, b}; }
  friend Result operator~(Other a) {
    return {Op::bit_xor, a.value, Constant(~uint64_t{0}, a.site)};
  }

  CcuVariableHandle handle;
};

}  // namespace ccu
}  // namespace AscendC
