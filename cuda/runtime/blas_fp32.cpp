#include "cuda/kernels/kernels.h"
#include "cuda/runtime/blas.h"
#include "cuda/runtime/blas_common.h"

namespace rwkvtrain::cuda {
namespace {

void multiply(cublasHandle_t handle, cudaStream_t stream, const Product& product) {
  const auto& [out, a, b, addend, scale, addend_scale, allows_fp8, batch, epilogue] = product;
  require(out.dtype == DType::F32 && a.stored.dtype == DType::F32 && b.stored.dtype == DType::F32,
          "an fp32 product takes only fp32 matrices");
  if (addend && addend.data != out.data) launch(Copy{out, addend}, {stream});
  const auto alpha = static_cast<float>(scale);
  const auto beta = static_cast<float>(addend ? addend_scale : 0);
  const auto size = [](int64_t value) { return static_cast<int>(value); };
  check(cublasSgemm(handle, operation(b), operation(a), size(out.cols), size(out.rows),
                    size(a.cols()), &alpha, b.stored.as<float>(), size(b.stored.stride),
                    a.stored.as<float>(), size(a.stored.stride), &beta, out.as<float>(),
                    size(out.stride)),
        "multiplying matrices");
}

}  // namespace

MatmulRunner make_fp32_matmul(cudaStream_t stream) {
  const std::shared_ptr<void> workspace = allocate_blas_workspace();
  cublasHandle_t handle = nullptr;
  check(cublasCreate(&handle), "starting");
  const Owned<cublasHandle_t> owned(handle, cublasDestroy);
  check(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH), "ruling out TF32");
  check(cublasSetStream(handle, stream), "choosing a stream");
  check(cublasSetWorkspace(handle, workspace.get(), kBlasWorkspaceBytes), "setting a workspace");
  return [owned, workspace, stream](const Matmul& op) {
    for (const Product& product : op.items()) multiply(owned.get(), stream, product);
  };
}

}  // namespace rwkvtrain::cuda
