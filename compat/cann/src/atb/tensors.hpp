// The shapes and types of ATB's tensors. Each check throws ATB's code for its fault.
#pragma once

#include <atb/atb_infer.h>

namespace tutti::cann {

using Descs = atb::SVector<atb::TensorDesc>;

bool same_desc(const atb::TensorDesc& left, const atb::TensorDesc& right);
bool same_descs(const Descs& left, const Descs& right);
Descs descs_of(const atb::SVector<atb::Tensor>& tensors);
/// Refuses a shape or a type that no tensor can have.
void check_desc(const atb::TensorDesc& desc);
void check_output(const atb::TensorDesc& given, const atb::TensorDesc& expected);
void check_room(const atb::Tensor& tensor);
void check_format(const atb::TensorDesc& desc);
/// Refuses inputs that are not all ND and of one type.
void check_alike(const Descs& in);
/// One rank's equal part of `extent`, which `what` names.
int64_t share_of(int64_t extent, int ranks, const char* what);

}  // namespace tutti::cann
