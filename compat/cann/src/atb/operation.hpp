// What ATB's operations share. OperationOf<P> is the operation whose parameters are a P.
#pragma once

#include <atb/atb_infer.h>

#include "abi/neutral.hpp"
#include "acl/device.hpp"
#include "atb/tensors.hpp"

namespace tutti::cann {

atb::Status atb_code(const Failure& failure);
atb::Status atb_call(auto body) { return guarded<atb_code>(body); }

/// Checks what every operation must, and turns exceptions into statuses.
class BuiltIn : public atb::Operation {
 public:
  atb::Status InferShape(const Descs& in, Descs& out) const final;
  atb::Status Setup(const atb::VariantPack& pack, uint64_t& workspace_bytes,
                    atb::Context* context) final;
  atb::Status Execute(const atb::VariantPack& pack, uint8_t* workspace, uint64_t workspace_bytes,
                      atb::Context* context) final;

 protected:
  /// Tells apart the caller's calls of Setup. All the operations inside one see the same number.
  static uint64_t outermost_setup();

  /// Refuses outputs that are unlike those that `infer` gives.
  void check_outputs(const atb::VariantPack& pack) const;
  /// Tells the stream of all the memory that an operation with one output is about to touch.
  void declare(const Stream& stream, const atb::VariantPack& pack,
               std::span<const char* const> input_names, std::span<uint8_t> workspace = {}) const;

  virtual bool takes_host_tensors() const { return false; }
  virtual Descs infer(const Descs& in) const = 0;
  /// Returns the bytes of workspace that it needs.
  virtual uint64_t set_up(const atb::VariantPack& pack, atb::Context& context) = 0;
  virtual void execute(const atb::VariantPack& pack, std::span<uint8_t> workspace,
                       atb::Context& context) = 0;

 private:
  void check_inputs(const Descs& in) const;
  void check_pack(const atb::VariantPack& pack) const;
};

// For an operation that holds another, which may be a user's. Each throws the inner one's status.
Descs infer_inner(const atb::Operation& operation, const Descs& in);
uint64_t set_up_inner(atb::Operation& operation, const atb::VariantPack& pack,
                      atb::Context& context);
void execute_inner(atb::Operation& operation, const atb::VariantPack& pack,
                   std::span<uint8_t> workspace, atb::Context& context);
[[noreturn]] void fail_not_set_up(const atb::Operation& operation);

/// Each has param(), and configure(), which changes nothing if it throws.
template <class P>
class OperationOf;

template <class P, class Base>
auto& downcast(Base* operation) {
  using Derived = std::conditional_t<std::is_const_v<Base>, const OperationOf<P>, OperationOf<P>>;
  auto* derived = dynamic_cast<Derived*>(&required(operation, "the operation"));
  if (derived == nullptr) fail_argument("{} has parameters of another type.", operation->GetName());
  return *derived;
}

}  // namespace tutti::cann

namespace atb {

template <class P>
Status CreateOperation(const P& opParam, Operation** operation) {
  return tutti::cann::atb_call([&] {
    tutti::cann::required(operation, "the place for the operation") = nullptr;
    auto made = std::make_unique<tutti::cann::OperationOf<P>>();
    made->configure(opParam);
    *operation = made.release();
  });
}

template <class P>
Status UpdateOperationParam(Operation* operation, const P& opParam) {
  return tutti::cann::atb_call([&] { tutti::cann::downcast<P>(operation).configure(opParam); });
}

template <class P>
Status CloneOperationParam(const Operation* operation, P& opParam) {
  return tutti::cann::atb_call([&] { opParam = tutti::cann::downcast<P>(operation).param(); });
}

}  // namespace atb
