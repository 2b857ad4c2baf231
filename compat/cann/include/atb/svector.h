#pragma once

#include <cstddef>
#include <initializer_list>
#include <stdexcept>
#include <vector>

namespace atb {

constexpr size_t MAX_SVECTOR_SIZE = 256;

/// A vector of at most MAX_SVECTOR_SIZE elements. Growing beyond that throws std::length_error,
/// and a bad index throws std::out_of_range.
template <class T>
class SVector {
  using Items = std::vector<T>;

 public:
  using value_type = T;
  using reference = typename Items::reference;
  using const_reference = typename Items::const_reference;
  using iterator = typename Items::iterator;
  using const_iterator = typename Items::const_iterator;

  SVector() = default;
  SVector(std::initializer_list<T> items) : items_(items) { allowed(size()); }
  explicit SVector(size_t count, const T& value = T()) : items_(allowed(count), value) {}

  void push_back(const T& value) { insert(size(), value); }
  void insert(size_t pos, const T& value) {
    if (pos > size()) throw std::out_of_range("atb::SVector::insert: the position is past the end");
    insert(begin() + pos, value);
  }
  iterator insert(const_iterator pos, const T& value) {
    allowed(size() + 1);
    return items_.insert(pos, value);
  }
  void resize(size_t count) { items_.resize(allowed(count)); }
  void reserve(size_t count) { items_.reserve(allowed(count)); }
  void clear() noexcept { items_.clear(); }

  reference operator[](size_t index) { return items_.at(index); }
  const_reference operator[](size_t index) const { return items_.at(index); }
  reference at(size_t index) { return items_.at(index); }
  const_reference at(size_t index) const { return items_.at(index); }
  T* data() noexcept { return items_.data(); }
  const T* data() const noexcept { return items_.data(); }
  size_t size() const noexcept { return items_.size(); }
  bool empty() const noexcept { return items_.empty(); }

  iterator begin() noexcept { return items_.begin(); }
  iterator end() noexcept { return items_.end(); }
  const_iterator begin() const noexcept { return items_.begin(); }
  const_iterator end() const noexcept { return items_.end(); }

  bool operator==(const SVector& other) const { return items_ == other.items_; }
  bool operator!=(const SVector& other) const { return items_ != other.items_; }

 private:
  static size_t allowed(size_t count) {
    if (count > MAX_SVECTOR_SIZE)
      throw std::length_error("atb::SVector holds at most 256 elements");
    return count;
  }

  Items items_;
};

}  // namespace atb
