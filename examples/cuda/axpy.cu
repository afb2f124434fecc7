// A kernel and its launch. main.cpp makes it a program, and module.cpp a Python module.
#include <ATen/ATen.h>
#include <ATen/Dispatch.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

template <typename T>
__global__ void axpy_kernel(T a, const T* x, const T* y, T* out, int64_t count) {
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) out[index] = a * x[index] + y[index];
}

at::Tensor axpy(double a, const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(x.is_cuda() && y.device() == x.device(), "axpy needs two tensors on one GPU");
  TORCH_CHECK(x.sizes() == y.sizes(), "axpy needs two tensors of one shape");
  const c10::cuda::CUDAGuard guard(x.device());
  const auto left = x.contiguous(), right = y.contiguous();
  auto out = at::empty_like(left);
  if (out.numel() == 0) return out;
  const int threads = 256;
  const unsigned blocks = (out.numel() + threads - 1) / threads;
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(out.scalar_type(), "axpy", [&] {
    axpy_kernel<scalar_t><<<blocks, threads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        scalar_t(a), left.data_ptr<scalar_t>(), right.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(),
        out.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
