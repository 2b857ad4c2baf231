// An array that a call reads or writes, taken through DLPack or the buffer protocol.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <optional>
#include <vector>

#include "errors.hpp"

namespace tutti::python {

inline std::optional<tutti_dtype> dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  struct Entry {
    Code code;
    uint8_t bits;
    tutti_dtype dtype;
  };
  static constexpr Entry kTable[] = {
      {Code::Float, 32, TUTTI_FLOAT32},
      {Code::Float, 64, TUTTI_FLOAT64},
      {Code::Float, 16, TUTTI_FLOAT16},
      {Code::Bfloat, 16, TUTTI_BFLOAT16},
      {Code::Int, 8, TUTTI_INT8},
      {Code::Int, 16, TUTTI_INT16},
      {Code::Int, 32, TUTTI_INT32},
      {Code::Int, 64, TUTTI_INT64},
      {Code::UInt, 8, TUTTI_UINT8},
      {Code::UInt, 16, TUTTI_UINT16},
      {Code::UInt, 32, TUTTI_UINT32},
      {Code::UInt, 64, TUTTI_UINT64},
      {Code::Bool, 8, TUTTI_BOOL},
      {Code::Complex, 64, TUTTI_FLOAT32},
      {Code::Complex, 128, TUTTI_FLOAT64},
      {Code::Float8_E4M3FN, 8, TUTTI_FLOAT8_E4M3},
      {Code::Float8_E5M2, 8, TUTTI_FLOAT8_E5M2},
  };
  for (const Entry& entry : kTable) {
    if (type == nb::dlpack::dtype{static_cast<uint8_t>(entry.code), entry.bits, 1}) {
      return entry.dtype;
    }
  }
  return std::nullopt;
}

/// What nanobind can safely be asked to read `object` through.
inline nb::object exporter_of(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) {
    nb::module_::import_("tutti._memory").attr("check_holds_its_values")(object);
    return nb::borrow(object);
  }
  if (nb::hasattr(object.type(), "__dlpack__")) return nb::borrow(object);
  // ctypes gives no strides, which nanobind takes for granted. A memoryview fills them in.
  PyObject* const view = PyMemoryView_FromObject(object.ptr());
  if (view == nullptr) throw nb::python_error();
  return nb::steal(view);
}

/// An array as one run of bytes. One that is strided or misaligned is stood in for by a packed
/// copy.
class Buffer {
 public:
  Buffer(nb::handle object, bool writable) {
    const nb::object exporter = exporter_of(object);
    nb::ndarray<> changeable;
    if (writable ? !nb::try_cast(exporter, changeable, false)
                 : !nb::try_cast(exporter, array_, false)) {
      throw nb::type_error((std::string("expected a ") + (writable ? "writable " : "") +
                            "array of numbers, but got this " + nb::inst_name(object).c_str() +
                            ". For other objects, use the methods that end in _object.")
                               .c_str());
    }
    if (writable) array_ = nb::ndarray<nb::ro>(changeable);
    if (array_.device_type() != nb::device::cpu::value) {
      throw nb::type_error("the array is not in the CPU's memory.");
    }
    const std::optional<tutti_dtype> known = dtype_of(array_.dtype());
    if (!known) throw nb::type_error("the array's type is not supported. View it as integers.");
    dtype_ = *known;
    if (array_.size() == 0) return;
    if (array_.data() == nullptr) throw nb::value_error("the array has elements, but no memory.");
    const auto address = reinterpret_cast<uintptr_t>(array_.data());
    if (is_contiguous() && address % tutti_dtype_size(dtype_) == 0) return;
    for (size_t axis = 0; writable && axis < array_.ndim(); ++axis) {
      if (array_.shape(axis) == 1 || array_.stride(axis) != 0) continue;
      throw nb::value_error("elements of the output share a single memory location. Pass a copy.");
    }
    packed_.resize(array_.nbytes());
  }

  void* data() { return packed_.empty() ? const_cast<void*>(array_.data()) : packed_.data(); }
  tutti_dtype dtype() const { return dtype_; }
  bool same_type(const Buffer& other) const { return array_.dtype() == other.array_.dtype(); }

  size_t bytes() const { return array_.nbytes(); }
  size_t item_bytes() const { return array_.itemsize(); }

  // In the library's elements, of which a complex number is two.
  size_t per_item() const { return array_.itemsize() / tutti_dtype_size(dtype_); }
  size_t count() const { return array_.size() * per_item(); }
  size_t per_row() const {
    size_t count = per_item();
    for (size_t axis = 1; axis < array_.ndim(); ++axis) count *= array_.shape(axis);
    return count;
  }

  // These three need no GIL.
  bool is_packed() const { return !packed_.empty(); }
  /// Fills data() from the array.
  void pack() {
    if (!packed_.empty()) copy(/*pack=*/true);
  }
  /// Puts what was written to data() into the array.
  void unpack() {
    if (!packed_.empty()) copy(/*pack=*/false);
  }

 private:
  bool is_contiguous() const {
    int64_t expected = 1;
    for (size_t axis = array_.ndim(); axis-- > 0;) {
      if (array_.shape(axis) != 1 && array_.stride(axis) != expected) return false;
      expected *= static_cast<int64_t>(array_.shape(axis));
    }
    return true;
  }

  void copy(bool pack) {
    std::byte* packed = packed_.data();
    copy(pack, 0, static_cast<std::byte*>(const_cast<void*>(array_.data())), packed);
  }

  void copy(bool pack, size_t axis, std::byte* strided, std::byte*& packed) const {
    const size_t item = array_.itemsize();
    if (axis == array_.ndim() || (axis + 1 == array_.ndim() && array_.stride(axis) == 1)) {
      const size_t bytes = axis == array_.ndim() ? item : item * array_.shape(axis);
      std::memcpy(pack ? packed : strided, pack ? strided : packed, bytes);
      packed += bytes;
      return;
    }
    const int64_t step = array_.stride(axis) * static_cast<int64_t>(item);
    for (int64_t i = 0; std::cmp_less(i, array_.shape(axis)); ++i) {
      copy(pack, axis + 1, strided + i * step, packed);
    }
  }

  nb::ndarray<nb::ro> array_;
  tutti_dtype dtype_{};
  std::vector<std::byte> packed_;
};

}  // namespace tutti::python
