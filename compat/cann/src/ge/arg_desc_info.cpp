#include <graph/arg_desc_info.h>

#include <map>

#include "ge/common.hpp"

using namespace tutti::cann;

namespace ge {

class ArgDescInfoImpl {
 public:
  tutti_arg arg;
  HiddenInputSubType hidden_type = HiddenInputSubType::kEnd;
};

namespace {

// The public types have the numbers of the native kinds.
constexpr int kPublicTypes = static_cast<int>(ArgDescType::kEnd);
static_assert(kPublicTypes == TUTTI_ARG_OUTPUT_INSTANCE + 1);
constexpr auto kNoKind = static_cast<tutti_arg_kind>(-1);

bool is_public(int kind) { return kind >= 0 && kind < kPublicTypes; }

bool is_numbered_by_order(tutti_arg_kind kind) {
  return kind == TUTTI_ARG_QUEUE || kind == TUTTI_ARG_INPUT_INSTANCE ||
         kind == TUTTI_ARG_OUTPUT_INSTANCE;
}

ArgDescInfoImpl& valid(const ArgDescInfoImplPtr& impl) {
  if (!impl) fail_argument("the item is invalid: it was moved from.");
  return *impl;
}

}  // namespace

ArgDescInfo::ArgDescInfo(ArgDescType arg_type, int32_t ir_index, bool is_folded)
    : impl_(or_empty([&] {
        const int type = static_cast<int>(arg_type);
        const auto kind = is_public(type) ? static_cast<tutti_arg_kind>(type) : kNoKind;
        return std::make_unique<ArgDescInfoImpl>(ArgDescInfoImpl{{kind, ir_index, is_folded}});
      })) {}

ArgDescInfo::~ArgDescInfo() = default;
ArgDescInfo::ArgDescInfo(ArgDescInfo&& other) noexcept = default;
ArgDescInfo& ArgDescInfo::operator=(ArgDescInfo&& other) noexcept = default;

ArgDescInfo::ArgDescInfo(const ArgDescInfo& other) : impl_(copy_of(other.impl_)) {}

ArgDescInfo& ArgDescInfo::operator=(const ArgDescInfo& other) {
  if (this != &other) impl_ = copy_of(other.impl_);
  return *this;
}

ArgDescInfo ArgDescInfo::CreateCustomValue(uint64_t custom_value) {
  ArgDescInfo item(ArgDescType::kCustomValue);
  item.SetCustomValue(custom_value);
  return item;
}

ArgDescInfo ArgDescInfo::CreateHiddenInput(HiddenInputSubType hidden_type) {
  ArgDescInfo item(ArgDescType::kHiddenInput);
  item.SetHiddenInputSubType(hidden_type);
  return item;
}

ArgDescType ArgDescInfo::GetType() const {
  return impl_ && is_public(impl_->arg.kind) ? static_cast<ArgDescType>(impl_->arg.kind)
                                             : ArgDescType::kEnd;
}

uint64_t ArgDescInfo::GetCustomValue() const { return impl_ ? impl_->arg.value : UINT64_MAX; }

graphStatus ArgDescInfo::SetCustomValue(uint64_t custom_value) {
  return graph_status([&] {
    if (valid(impl_).arg.kind != TUTTI_ARG_VALUE) fail_argument("the item is no kCustomValue.");
    impl_->arg.value = custom_value;
  });
}

HiddenInputSubType ArgDescInfo::GetHiddenInputSubType() const {
  return impl_ ? impl_->hidden_type : HiddenInputSubType::kEnd;
}

graphStatus ArgDescInfo::SetHiddenInputSubType(HiddenInputSubType hidden_type) {
  return graph_status([&] {
    if (valid(impl_).arg.kind != TUTTI_ARG_QUEUE) fail_argument("the item is no kHiddenInput.");
    impl_->hidden_type = hidden_type;
  });
}

int32_t ArgDescInfo::GetIrIndex() const { return impl_ ? impl_->arg.index : -1; }

void ArgDescInfo::SetIrIndex(int32_t ir_index) {
  if (impl_) impl_->arg.index = ir_index;
}

bool ArgDescInfo::IsFolded() const { return impl_ && impl_->arg.folded != 0; }

void ArgDescInfo::SetFolded(bool is_folded) {
  if (impl_) impl_->arg.folded = is_folded ? 1 : 0;
}

AscendString ArgsFormatSerializer::Serialize(const std::vector<ArgDescInfo>& args_format) {
  return or_empty([&] {
    std::vector<tutti_arg> args;
    std::map<tutti_arg_kind, int32_t> seen;
    for (const ArgDescInfo& item : args_format) {
      tutti_arg arg = valid(item.impl_).arg;
      if (arg.kind == kNoKind) fail_argument("item {} has the type kEnd.", args.size());
      if (arg.kind == TUTTI_ARG_QUEUE && item.impl_->hidden_type != HiddenInputSubType::kHcom) {
        fail_argument("item {} is a hidden input whose subtype is not kHcom.", args.size());
      }
      if (is_numbered_by_order(arg.kind)) arg.index = seen[arg.kind]++;
      args.push_back(arg);
    }
    const char* text = nullptr;
    check(tutti_args_spell(args.data(), args.size(), &text));
    return AscendString(text);
  });
}

std::vector<ArgDescInfo> ArgsFormatSerializer::Deserialize(const AscendString& args_str) {
  return or_empty([&] {
    const tutti_arg* args = nullptr;
    size_t count = 0;
    check(tutti_args_parse(args_str.GetString(), args_str.GetLength(), &args, &count));
    std::vector<ArgDescInfo> items;
    for (tutti_arg arg : std::span(args, count)) {
      if (is_numbered_by_order(arg.kind)) arg.index = -1;
      valid(items.emplace_back(ArgDescType::kEnd).impl_) = {
          arg, arg.kind == TUTTI_ARG_QUEUE ? HiddenInputSubType::kHcom : HiddenInputSubType::kEnd};
    }
    return items;
  });
}

}  // namespace ge
