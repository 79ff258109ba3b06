#pragma once

#include "cuda/kernels/blas_queue.h"
#include "cuda/sm90/cutlass/products.h"

// Products whose epilogue runs inside the product's kernel, from cuda/sm90/cutlass. The other
// products of their operation run on cuBLASLt.

namespace rwkvtrain::cuda {

// These are false for everything in a build without CUTLASS.
bool can_fuse(const Product& product);
bool can_fuse(const Matmul& op);  // any of its products, and every one that ends in fp8
bool can_fuse(const HeadLoss& op);
bool can_mirror(const Matmul& op);  // all of its products, as SymmetricProducts

int64_t fused_workspace_bytes(const Matmul& op);
int64_t fused_workspace_bytes(const HeadLoss& op);

void launch_fused(const Matmul& op, const BlasQueue& queue);
void launch_fused(const HeadLoss& op, const BlasQueue& queue);
void launch_mirrored(const Matmul& op, const Queue& queue);

// In fp8, the product's factors must be as an Fp8Plan leaves them.
ProductOperands operands_of(const Product& product);

// The workspace of a HeadLoss. See head_loss.cu, and Exponentials for the first four arrays.
struct HeadLossLayout {
  int64_t tiles;  // in a row of logits
  float* shifts;
  float* raises;
  unsigned* needs_retry;
  float* summaries;
  float* row_factors;
  void* rest;  // in fp8 an Fp8HeadPlan's workspace, and else room for x times the rows' factors
  int64_t bytes;

  HeadLossLayout(const HeadProducts& head, void* workspace);
};

}  // namespace rwkvtrain::cuda
