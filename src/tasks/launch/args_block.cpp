#include "tasks/launch/args_block.hpp"

#include <cstring>

#include "base/error.hpp"
#include "tasks/launch/args_format.hpp"

namespace tutti::launch {
namespace {

uint64_t word_of(const void* address) { return reinterpret_cast<uintptr_t>(address); }

[[noreturn]] void fail_index(const tutti_arg& item, size_t count, const char* noun) {
  fail_argument("the format has {}, but the operator's {}s number {}.", spell_format({&item, 1}),
                noun, count);
}

}  // namespace

ArgsBlock::ArgsBlock(std::span<const tutti_arg> format, const Sources& sources) {
  for (const tutti_arg& item : format) add(item, sources);
}

void ArgsBlock::add(const tutti_arg& item, const Sources& sources) {
  const Operands& operands = sources.operands;
  switch (item.kind) {
    case TUTTI_ARG_INPUT:
    case TUTTI_ARG_INPUT_DESC:
      return add_declared(item, operands.inputs, "input", sources);
    case TUTTI_ARG_OUTPUT:
    case TUTTI_ARG_OUTPUT_DESC:
      return add_declared(item, operands.outputs, "output", sources);
    case TUTTI_ARG_WORKSPACE:
      return add_declared(item, operands.workspaces, "workspace", sources);
    case TUTTI_ARG_INPUT_INSTANCE:
      return add_instance(item, operands.inputs, "input tensor", sources);
    case TUTTI_ARG_OUTPUT_INSTANCE:
      return add_instance(item, operands.outputs, "output tensor", sources);
    case TUTTI_ARG_TILING:
    case TUTTI_ARG_TILING_TAIL:
    case TUTTI_ARG_TILING_NON_TAIL:
      return append(word_of(operands.tiling.empty() ? nullptr : operands.tiling.data()));
    case TUTTI_ARG_QUEUE:
      return append(word_of(sources.queue(item.index)));
    case TUTTI_ARG_OVERFLOW:
      return add_words({0}, true);
    case TUTTI_ARG_VALUE:
    case TUTTI_ARG_PLACEHOLDER:
    case TUTTI_ARG_FFTS:
      return append(item.value);
    case TUTTI_ARG_VALUE_32:
    case TUTTI_ARG_PLACEHOLDER_32:
      return append(static_cast<uint32_t>(item.value));
  }
}

void ArgsBlock::add_declared(const tutti_arg& item, const Operands::Declared& declared,
                             const char* noun, const Sources& sources) {
  if (item.index < 0) {
    for (const auto& tensors : declared) add_tensors(item, tensors, sources);
    return;
  }
  if (static_cast<size_t>(item.index) >= declared.size()) fail_index(item, declared.size(), noun);
  add_tensors(item, declared[item.index], sources);
}

void ArgsBlock::add_instance(const tutti_arg& item, const Operands::Declared& declared,
                             const char* noun, const Sources& sources) {
  size_t earlier = 0;
  for (const auto& tensors : declared) {
    const size_t index = item.index - earlier;
    if (index < tensors.size()) return add_tensors(item, {&tensors[index], 1}, sources);
    earlier += tensors.size();
  }
  fail_index(item, earlier, noun);
}

void ArgsBlock::add_tensors(const tutti_arg& item, std::span<const Tensor> tensors,
                            const Sources& sources) {
  const auto locate = [&](const Tensor& tensor) {
    return sources.locate(tensor.data, tensor.bytes);
  };
  if (item.kind == TUTTI_ARG_INPUT_DESC || item.kind == TUTTI_ARG_OUTPUT_DESC) {
    charge(tensors.size() * sizeof(tutti_operand));
    auto& described = descriptions_.emplace_back();
    for (const Tensor& tensor : tensors) {
      described.push_back({locate(tensor), tensor.shape.data(),
                           static_cast<uint32_t>(tensor.shape.size()), tensor.dtype});
    }
    return add_words({described.size(), word_of(described.data())}, item.folded != 0);
  }
  // An absent input keeps its slot, so that those after it stay where the kernel expects them.
  std::vector<uint64_t> addresses(std::max<size_t>(tensors.size(), 1));
  for (size_t i = 0; i < tensors.size(); ++i) addresses[i] = word_of(locate(tensors[i]));
  add_words(std::move(addresses), item.folded != 0);
}

void ArgsBlock::add_words(std::vector<uint64_t> words, bool folded) {
  if (folded) {
    charge(words.size() * sizeof(uint64_t));
    return append(word_of(tables_.emplace_back(std::move(words)).data()));
  }
  for (const uint64_t word : words) append(word);
}

// Each word is aligned to its size, as a member of a C struct is.
template <class Word>
void ArgsBlock::append(Word word) {
  const size_t at = (bytes_ + sizeof word - 1) / sizeof word * sizeof word;
  charge(at + sizeof word - bytes_);
  bytes_ = at + sizeof word;
  words_.resize(at / sizeof(uint64_t) + 1);
  std::memcpy(reinterpret_cast<std::byte*>(words_.data()) + at, &word, sizeof word);
}

void ArgsBlock::charge(size_t bytes) {
  charged_ += bytes;
  if (charged_ > kMostBytes) fail_argument("the arguments would take over {} bytes.", kMostBytes);
}

}  // namespace tutti::launch
