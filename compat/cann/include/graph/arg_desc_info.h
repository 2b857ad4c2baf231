#pragma once

#include <graph/ascend_string.h>
#include <graph/ge_error_codes.h>
#include <tutti_cann.h>

#include <memory>
#include <vector>

namespace ge {

enum class ArgDescType {
  kIrInput = 0,
  kIrOutput,
  kWorkspace,
  kTiling,
  kHiddenInput,
  kCustomValue,
  kIrInputDesc,
  kIrOutputDesc,
  kInputInstance,
  kOutputInstance,
  kEnd
};

enum class HiddenInputSubType { kHcom, kEnd };

class ArgDescInfoImpl;
using ArgDescInfoImplPtr = std::unique_ptr<ArgDescInfoImpl>;

/// One item of an argument format. A move leaves an invalid object, which reports kEnd and
/// UINT64_MAX. A parsed item with no public type, such as {ffts_addr}, reports kEnd too, but
/// serialises as it was.
class TUTTI_CANN_API ArgDescInfo {
 public:
  explicit ArgDescInfo(ArgDescType arg_type, int32_t ir_index = -1, bool is_folded = false);
  ~ArgDescInfo();
  ArgDescInfo(const ArgDescInfo& other);
  ArgDescInfo(ArgDescInfo&& other) noexcept;
  ArgDescInfo& operator=(const ArgDescInfo& other);
  ArgDescInfo& operator=(ArgDescInfo&& other) noexcept;

  static ArgDescInfo CreateCustomValue(uint64_t custom_value);
  static ArgDescInfo CreateHiddenInput(HiddenInputSubType hidden_type);

  ArgDescType GetType() const;
  uint64_t GetCustomValue() const;
  graphStatus SetCustomValue(uint64_t custom_value);
  HiddenInputSubType GetHiddenInputSubType() const;
  graphStatus SetHiddenInputSubType(HiddenInputSubType hidden_type);
  int32_t GetIrIndex() const;
  void SetIrIndex(int32_t ir_index);
  bool IsFolded() const;
  void SetFolded(bool is_folded);

 private:
  friend class ArgsFormatSerializer;

  ArgDescInfoImplPtr impl_;
};

/// Both return nothing on failure. Hidden and instance items are numbered in order of appearance.
class TUTTI_CANN_API ArgsFormatSerializer {
 public:
  static AscendString Serialize(const std::vector<ArgDescInfo>& args_format);
  static std::vector<ArgDescInfo> Deserialize(const AscendString& args_str);
};

}  // namespace ge
