#pragma once

#include <ccu/ccu_variable.hpp>

namespace AscendC {
namespace ccu {

/// A 64-bit register that holds an address. It is copied, aliased and rebound as a Variable is.
class Address {
  using Other = detail::Object<Address>;
  using Offset = detail::Object<Variable>;
  using Result = detail::Expression<Address>;
  using Op = detail::Operator;

 public:
  Address() : handle(detail::allocate(detail::Pool::registers, 1)) {}
  explicit Address(detail::NoAllocTag /*unused*/) : handle(0) {}
  Address(const Address&) = default;
  Address(Address&&) = default;

  void operator=(Address&& other) noexcept { handle = other.handle; }
  void operator=(Other other) const { detail::assign(handle, other); }
  void operator=(const Address& other) const&& { detail::assign(handle, Other(other)); }
  void operator=(Offset value) const { detail::assign(handle, value); }
  void operator=(detail::Constant value) const { detail::assign(handle, value); }
  void operator=(const Result& r) const { detail::calculate(handle, r.op, r.left, r.right); }

  Result operator+(Other b) const { return {Op::add, handle, b}; }
  Result operator+(Offset b) const { return {Op::add, handle, b}; }
  Result operator+(detail::Constant b) const { return {Op::add, handle, b}; }
  friend Result operator+(Offset a, const Address& b) { return b + a; }

  void operator+=(Other b) const { *this = *this + b; }
  void operator+=(Offset b) const { *this = *this + b; }

  uint64_t handle;
};

namespace detail {

/// The source of a copy between address pairs.
template <class Pair>
struct PairTerms {
  PairTerms(const Pair& pair, Site site = {}) : addr(pair.addr, site), token(pair.token, site) {}
  Object<Address> addr;
  Object<Variable> token;
};

/// An address and the token for its memory. `Side` keeps local and remote ones apart.
template <class Side>
class AddressPair {
 public:
  AddressPair() : handle(allocate_pair(addr.handle, token.handle)) {}
  explicit AddressPair(NoAllocTag tag) : addr(tag), token(tag), handle(0) {}
  AddressPair(const AddressPair&) = default;
  AddressPair(AddressPair&&) noexcept = default;

  void operator=(AddressPair&& other) noexcept {
    addr.handle = other.addr.handle;
    token.handle = other.token.handle;
    handle = other.handle;
  }
  void operator=(PairTerms<AddressPair> other) const {
    addr = other.addr;
    token = other.token;
  }
  void operator=(const AddressPair& other) const&& { *this = PairTerms<AddressPair>(other); }

  Address addr;
  Variable token;
  uint64_t handle;
};

template <class Side>
uint64_t handle_of(const AddressPair<Side>& pair) {
  return pair_with(pair.handle, pair.addr.handle, pair.token.handle);
}

}  // namespace detail
}  // namespace ccu
}  // namespace AscendC
