#pragma once

#include <ccu/ccu_variable.hpp>
#include <functional>
#include <utility>
#include <vector>

namespace AscendC {
namespace ccu {
namespace detail {

struct Function {
  std::function<void(Variable* parameters)> body;
  size_t arity;
  Site site;
};

// Only for decltype.
template <class Lambda, class... Parameters>
std::index_sequence_for<Parameters...> indices_of(void (Lambda::*)(Parameters...));
template <class Lambda, class... Parameters>
std::index_sequence_for<Parameters...> indices_of(void (Lambda::*)(Parameters...) const);

template <class Lambda, size_t... kIndex>
Function function_of(Lambda lambda, std::index_sequence<kIndex...> /*unused*/, Site site) {
  return {[body = std::move(lambda)](Variable* parameters) mutable {
            static_cast<void>(parameters);
            body(parameters[kIndex]...);
          },
          sizeof...(kIndex), site};
}

TUTTI_CANN_API CcuResult call(const Function& function, const Variable* arguments, size_t count);

}  // namespace detail

/// Wraps a void lambda that takes Variables. It holds nothing of any kernel, so all may share it.
class Func {
 public:
  template <class Lambda, class Indices = decltype(detail::indices_of(&Lambda::operator()))>
  explicit Func(Lambda lambda, detail::Site site = {})
      : function_(detail::function_of(std::move(lambda), Indices{}, site)) {}
  Func(const Func&) = delete;
  Func& operator=(const Func&) = delete;

  const detail::Function& function() const { return function_; }

 private:
  detail::Function function_;
};

/// The body is recorded at a kernel's first call. Arguments are copied in, and not back.
template <Func& Obj, typename... Args>
CcuResult CallFunc(Args... args) {
  const std::vector<Variable> arguments{std::move(args)...};
  return detail::call(Obj.function(), arguments.data(), arguments.size());
}

}  // namespace ccu
}  // namespace AscendC
