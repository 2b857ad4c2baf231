// The memory that an argument format describes.
#pragma once

#include <tutti/launch.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <span>
#include <vector>

namespace tutti::launch {

struct Tensor {
  void* data;
  size_t bytes;
  std::vector<int64_t> shape;
  tutti_dtype dtype;
};

/// What a format's items refer to.
struct Operands {
  /// By declared input or output, each of which holds any number of tensors.
  using Declared = std::vector<std::vector<Tensor>>;

  Declared inputs;
  Declared outputs;
  Declared workspaces;  ///< of one tensor each
  std::vector<std::max_align_t> tiling;
};

/// One task's arguments, for one launch. It points into the operands.
class ArgsBlock {
 public:
  static constexpr size_t kMostBytes = size_t{1} << 20;  ///< its tables included

  struct Sources {
    const Operands& operands;
    std::function<void*(const void* address, size_t bytes)> locate;
    std::function<tutti_queue*(size_t index)> queue;
  };

  /// Throws if an item names what the operator lacks.
  ArgsBlock(std::span<const tutti_arg> format, const Sources& sources);
  ArgsBlock(const ArgsBlock&) = delete;

  const uint64_t* data() const { return words_.data(); }
  size_t bytes() const { return bytes_; }

 private:
  void add(const tutti_arg& item, const Sources& sources);
  void add_declared(const tutti_arg& item, const Operands::Declared& declared, const char* noun,
                    const Sources& sources);
  void add_instance(const tutti_arg& item, const Operands::Declared& declared, const char* noun,
                    const Sources& sources);
  void add_tensors(const tutti_arg& item, std::span<const Tensor> tensors, const Sources& sources);
  void add_words(std::vector<uint64_t> words, bool folded);
  template <class Word>
  void append(Word word);
  void charge(size_t bytes);

  std::vector<uint64_t> words_;
  size_t bytes_ = 0;
  size_t charged_ = 0;
  std::deque<std::vector<uint64_t>> tables_;
  std::deque<std::vector<tutti_operand>> descriptions_;
};

}  // namespace tutti::launch
