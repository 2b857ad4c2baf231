// What an operator's two callbacks know of their node.
#pragma once

#include <graph/ascend_string.h>
#include <graph/ge_error_codes.h>

#include <map>
#include <utility>
#include <vector>

namespace gert {

struct StreamInfo {
  ge::AscendString name;
  ge::AscendString reuse_key;  ///< equal keys share a stream; if it is empty, equal names do
  std::vector<int64_t> depend_value_input_indices;
  bool required{true};
  // Filled in between the two callbacks.
  bool is_valid{false};
  int64_t stream_id{-1};
};

class TUTTI_CANN_VECTOR_ABI ExeResGenerationContext;

class ComputeNodeInfo {
 public:
  size_t GetIrInputsNum() const { return inputs_; }
  size_t GetIrOutputsNum() const { return outputs_; }

 private:
  friend class ExeResGenerationContext;
  size_t inputs_ = 0;
  size_t outputs_ = 0;
};

class TUTTI_CANN_VECTOR_ABI ExeResGenerationContext {
 public:
  using StrAttrs = std::vector<std::pair<ge::AscendString, ge::AscendString>>;

  int64_t GetStreamId() const { return stream_id_; }
  int64_t GetOpId() const { return op_id_; }
  const char* GetNodeName() const { return name_.GetString(); }
  const ComputeNodeInfo* GetComputeNodeInfo() const { return &node_; }

  ge::graphStatus SetAttachedStreamInfos(std::vector<StreamInfo>& stream_info_vec) const {
    streams_ = stream_info_vec;
    return ge::GRAPH_SUCCESS;
  }
  std::vector<StreamInfo> GetAttachedStreamInfos() const { return streams_; }

  /// These two leave `value` alone if there is no such attribute.
  bool GetIntAttrVal(const char* name, int64_t& value) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) return false;
    value = found->second;
    return true;
  }
  bool GetStrAttrVal(const char* name, ge::AscendString& value) const {
    for (const auto& attribute : strings_) {
      if (attribute.first != name) continue;
      value = attribute.second;
      return true;
    }
    return false;
  }

  // Tutti's own, in place of a graph compiler.

  void SetStreamId(int64_t stream_id) { stream_id_ = stream_id; }
  void SetOpId(int64_t op_id) { op_id_ = op_id; }
  void SetNodeName(const char* name) { name_ = name; }
  void SetIrInputsNum(size_t count) { node_.inputs_ = count; }
  void SetIrOutputsNum(size_t count) { node_.outputs_ = count; }
  void SetIntAttrVal(const char* name, int64_t value) { numbers_[name] = value; }
  void SetStrAttrVal(const char* name, const ge::AscendString& value) {
    for (auto& attribute : strings_) {
      if (attribute.first != name) continue;
      attribute.second = value;
      return;
    }
    strings_.emplace_back(name, value);
  }
  /// Names and values, in the order in which they were first set.
  const StrAttrs& GetStrAttrs() const { return strings_; }

 private:
  int64_t stream_id_ = 0;
  int64_t op_id_ = 0;
  ge::AscendString name_;
  ComputeNodeInfo node_;
  std::map<ge::AscendString, int64_t> numbers_;
  StrAttrs strings_;
  mutable std::vector<StreamInfo> streams_;
};

}  // namespace gert
