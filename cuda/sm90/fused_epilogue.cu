#include "cuda/sm80/fp8.h"
#include "cuda/sm90/fused_products.h"

namespace rwkvtrain::cuda {
namespace {

// Takes a product that can be fused, with its factors as an Fp8Plan left them.
void multiply_with_epilogue(const Product& product, const Queue& queue) {
  const Epilogue& epilogue = *product.epilogue;
  const Fp8Matrix& rounded = epilogue.rounded;
  const Fp8Matrix& rounded_forward = epilogue.rounded_forward_outputs;
  SquaredRelu relu{};
  relu.product = operands_of(product);
  relu.forward_outputs = rounded ? rounded_forward.plain.data : epilogue.forward_outputs.data;
  if (!rounded) return multiply(relu, queue.stream);

  relu.product.out = rounded.plain.data;
  relu.forward_scale = rounded_forward.scale.as<float>();
  relu.out_scale = rounded.scale.as<DelayedScale>();
  relu.transposed_out = rounded.transposed.data;
  relu.transposed_stride = rounded.transposed.stride;
  // The kernel does not write the padding.
  if (rounded.transposed.cols > product.out.rows) launch(Zero{rounded.transposed}, queue);
  multiply(relu, queue.stream);
  settle_scale(rounded.scale, queue);
  relu.product.retry_if = &relu.out_scale->changed;
  multiply(relu, queue.stream);
}

}  // namespace

ProductOperands operands_of(const Product& product) {
  const auto scale = [](const Factor& factor) {
    return factor.format == FactorFormat::Plain ? nullptr : factor.fp8_scale.as<float>();
  };
  return {static_cast<int>(product.out.rows),
          static_cast<int>(product.out.cols),
          static_cast<int>(product.a.cols()),
          product.a.stored.data,
          product.b.stored.data,
          scale(product.a),
          scale(product.b),
          product.out.data,
          product.out.stride,
          nullptr,
          static_cast<int>(product.batch)};
}

void launch_fused(const Matmul& op, const BlasQueue& queue) {
  const Fp8Plan plan(op, queue.workspace, true);
  cast_factors(plan, queue);
  Matmul others;
  for (size_t i = 0; i < op.products.size(); ++i) {
    if (can_fuse(op.products[i])) {
      multiply_with_epilogue(plan.products.products[i], queue);
    } else {
      others.products.push_back(plan.products.products[i]);
    }
  }
  if (!others.products.empty()) multiply_then_run_epilogues(others, queue);
}

void launch_mirrored(const Matmul& op, const Queue& queue) {
  for (const Product& product : op.products) {
    multiply(SymmetricProducts{operands_of(product), product.a.transposed, product.addend.data,
                               static_cast<float>(product.scale),
                               static_cast<float>(product.addend_scale),
                               static_cast<float>(product.diagonal)},
             queue.stream);
  }
}

}  // namespace rwkvtrain::cuda
