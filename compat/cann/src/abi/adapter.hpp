// How an operation of one ABI is called from the other. atb::Operation is a different class under
// each, so its own side wraps it in an Exposed, and the other side wraps that in an Adapter.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <memory>

#include "abi/neutral.hpp"

namespace tutti::cann {

using Characters = std::vector<char>;

Characters characters_of(const auto& text) { return {text.begin(), text.end()}; }

template <class String>
String string_of(const Characters& text) {
  return {text.begin(), text.end()};
}

/// atb::Operation without its std::string. After a failure, the last error says why.
class AnyOperation {
 public:
  using Descs = atb::SVector<atb::TensorDesc>;

  virtual ~AnyOperation() = default;
  virtual Characters name() const = 0;
  virtual int64_t stream_id() const = 0;
  virtual uint32_t inputs() const = 0;
  virtual uint32_t outputs() const = 0;
  virtual atb::Status infer(const Descs& in, Descs& out) const = 0;
  virtual atb::Status set_up(const atb::VariantPack& pack, uint64_t& bytes,
                             atb::Context* context) = 0;
  virtual atb::Status execute(const atb::VariantPack& pack, uint8_t* workspace, uint64_t bytes,
                              atb::Context* context) = 0;
};

/// Calls `body` with the context that `operation` sees if it has this stream id.
atb::Status on_stream(const AnyOperation& operation, int64_t stream_id, atb::Context* context,
                      const std::function<atb::Status(atb::Context*)>& body);

/// It does not own the operation.
template <class Operation>
class Exposed : public AnyOperation {
 public:
  /// Only the library's own operations set the last error.
  Exposed(Operation& operation, bool built_in) : operation_(operation), built_in_(built_in) {}

  Characters name() const final { return characters_of(operation_.GetName()); }
  int64_t stream_id() const final { return StreamId::of(operation_); }
  uint32_t inputs() const final { return operation_.GetInputNum(); }
  uint32_t outputs() const final { return operation_.GetOutputNum(); }
  atb::Status infer(const Descs& in, Descs& out) const final {
    return explained(operation_.InferShape(in, out));
  }
  atb::Status set_up(const atb::VariantPack& pack, uint64_t& bytes, atb::Context* context) final {
    return explained(operation_.Setup(pack, bytes, context));
  }
  atb::Status execute(const atb::VariantPack& pack, uint8_t* workspace, uint64_t bytes,
                      atb::Context* context) final {
    return explained(operation_.Execute(pack, workspace, bytes, context));
  }

 private:
  atb::Status explained(atb::Status status) const {
    if (status != atb::NO_ERROR && !built_in_) {
      tutti_fail(TUTTI_ERROR_INVALID_ARGUMENT,
                 ("it returned " + std::to_string(status) + '.').c_str());
    }
    return status;
  }

  Operation& operation_;
  bool built_in_;
};

template <class Operation>
class Adapter : public Operation {
 public:
  explicit Adapter(std::shared_ptr<AnyOperation> inner = nullptr) : inner_(std::move(inner)) {}

  std::string GetName() const final { return string_of<std::string>(inner_->name()); }
  uint32_t GetInputNum() const final { return inner_->inputs(); }
  uint32_t GetOutputNum() const final { return inner_->outputs(); }
  atb::Status InferShape(const AnyOperation::Descs& in, AnyOperation::Descs& out) const final {
    return inner_->infer(in, out);
  }
  atb::Status Setup(const atb::VariantPack& pack, uint64_t& bytes, atb::Context* context) final {
    return on_stream(*inner_, stream_id(), context,
                     [&](atb::Context* placed) { return inner_->set_up(pack, bytes, placed); });
  }
  atb::Status Execute(const atb::VariantPack& pack, uint8_t* workspace, uint64_t bytes,
                      atb::Context* context) final {
    return on_stream(*inner_, stream_id(), context, [&](atb::Context* placed) {
      return inner_->execute(pack, workspace, bytes, placed);
    });
  }

 protected:
  std::shared_ptr<AnyOperation> inner_;

 private:
  // The user holds only one of the two, so the other's id is never set.
  int64_t stream_id() const {
    return std::max(StreamId::of(static_cast<const Operation&>(*this)), inner_->stream_id());
  }
};

}  // namespace tutti::cann
