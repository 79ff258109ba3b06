#pragma once

#include "cuda/sm90/cutlass/gemm.cuh"

namespace rwkvtrain::cuda {

// Its inputs are the sums and, in a backward, the forward's outputs. In fp8 it also applies the
// scales, and finds the result's largest magnitude.
template <bool kFp8>
struct SquaredReluNode : EpilogueNode<SquaredRelu> {
  using EpilogueNode::EpilogueNode;

  struct Callbacks : fusion::EmptyConsumerStoreCallbacks {
    unsigned* largest_of_all = nullptr;
    float to_value = 1;  // from what `finish` is given
    float to_fp8 = 1;
    float largest = 0;

    template <int kSize>
    CUTLASS_DEVICE Floats<kSize> visit(const Floats<kSize>& sums, int, int, int) {
      Floats<kSize> out;
#pragma unroll
      for (int i = 0; i < kSize; ++i) out[i] = finish(sums[i] * fmaxf(sums[i], 0), 1);
      return out;
    }

    template <class Element, int kSize>
    CUTLASS_DEVICE Floats<kSize> visit(const Floats<kSize>& sums, int, int, int,
                                       const cutlass::Array<Element, kSize>& forward_outputs) {
      Floats<kSize> out = cutlass::NumericArrayConverter<float, Element, kSize>()(forward_outputs);
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        float root;
        asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(out[i]));
        out[i] = finish(sums[i] * root, 2);
      }
      return out;
    }

    CUTLASS_DEVICE float finish(float value, float factor_in_bf16) {
      if (!kFp8) return value * factor_in_bf16;
      largest = fmaxf(largest, fabsf(value));
      return value * to_fp8;
    }

    CUTLASS_DEVICE void end() {
      if (!kFp8 || largest_of_all == nullptr) return;
      const unsigned of_warp = __reduce_max_sync(~0U, __float_as_uint(largest * to_value));
      if (threadIdx.x % 32 == 0) atomicMax(largest_of_all, of_warp);
    }
  };

  template <bool, class Tile>
  CUTLASS_DEVICE Callbacks get_consumer_store_callbacks(const Tile&) {
    if (!kFp8) return {};
    const float of_sums = *op->product.a_scale * *op->product.b_scale;
    const float to_value =
        op->forward_scale != nullptr ? 2 * of_sums * sqrtf(*op->forward_scale) : of_sums * of_sums;
    const float out_scale = op->out_scale->scale;
    return {{},
            op->product.retry_if == nullptr ? &op->out_scale->largest : nullptr,
            to_value,
            out_scale > 0x1p-127F ? to_value / out_scale : 0};
  }
};

template <bool kFp8, bool kBackward, class Tiles>
void launch_squared_relu(const SquaredRelu& op, cudaStream_t stream) {
  using Element = Fp8OrBf16<kFp8>;
  using Source = std::conditional_t<kBackward, Element, void>;
  using Node = SquaredReluNode<kFp8>;
  using Result =
      std::conditional_t<kBackward, fusion::Sm90EVT<Node, fusion::Sm90SrcFetch<Element>>, Node>;
  const auto result = [&]() -> typename Result::Arguments {
    if constexpr (kBackward) {
      return {{}, op};
    } else {
      return op;
    }
  }();
  if constexpr (kFp8) {
    using Tree = fusion::Sm90EVT<StoreTransposed<Element>, Result>;
    const typename Tree::Arguments tree{
        result, {static_cast<Element*>(op.transposed_out), {{}, op.transposed_stride, 0}}};
    Gemm<Tiles, Element, ColumnMajor, Source, Element, Tree>::launch(op.product, op.forward_outputs,
                                                                     tree, stream);
  } else {
    using LayoutOfB = std::conditional_t<kBackward, RowMajor, ColumnMajor>;
    Gemm<Tiles, Element, LayoutOfB, Source, Element, Result>::launch(op.product, op.forward_outputs,
                                                                     result, stream);
  }
}

}  // namespace rwkvtrain::cuda
