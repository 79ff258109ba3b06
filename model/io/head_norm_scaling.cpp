#include "model/io/head_norm_scaling.h"

#include <cmath>

namespace rwkvtrain {
namespace {

constexpr int64_t kOfficialHeadSize = 64;

// A malformed model counts as having the official size, and is left for ModelFile to refuse.
int64_t head_size_of(const TensorFile& file) {
  const StoredTensor* r_k = file.find("blocks.0.att.r_k");
  const bool is_matrix = r_k != nullptr && r_k->shape.size() == 2 && r_k->size() > 0;
  return is_matrix ? r_k->shape[1] : kOfficialHeadSize;
}

void multiply(StoredTensor& tensor, double factor, TensorFile& owner) {
  if (tensor.dtype == DType::I32 || tensor.dtype == DType::U8) return;  // ModelFile refuses these
  const auto values = std::make_shared<std::vector<float>>(tensor.size());
  tensor.read(values->data(), DType::F32);
  for (float& value : *values) value = static_cast<float>(value * factor);
  tensor = {tensor.name, DType::F32, tensor.shape, values->data()};
  owner.memory.push_back(values);
}

// Multiplies each head's output by (head_size / 64) to the given power.
TensorFile with_scaled_heads(TensorFile file, double power) {
  if (!needs_head_norm_scaling(file)) return file;
  const double factor =
      std::pow(static_cast<double>(head_size_of(file)) / kOfficialHeadSize, power);
  for (StoredTensor& tensor : file.tensors) {
    if (tensor.name.ends_with(".att.receptance.weight")) multiply(tensor, factor, file);
    if (tensor.name.ends_with(".att.r_k")) multiply(tensor, 1 / factor, file);
  }
  return file;
}

}  // namespace

bool needs_head_norm_scaling(const TensorFile& file) {
  return head_size_of(file) != kOfficialHeadSize;
}

TensorFile scaled_for_hugging_face(TensorFile file) {
  return with_scaled_heads(std::move(file), 0.5);
}

TensorFile scaled_from_hugging_face(TensorFile file) {
  return with_scaled_heads(std::move(file), -0.5);
}

}  // namespace rwkvtrain
