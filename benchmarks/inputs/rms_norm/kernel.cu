// Root-mean-square normalisation of the last dimension, with one block for each row.
#include <torch/extension.h>

#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

constexpr int kThreads = 256;

template <typename T, typename Sum>
__global__ void rms_norm_kernel(const T* input, const T* weight, T* output, int64_t width, Sum epsilon) {
  __shared__ Sum partial[kThreads];
  const int64_t row = blockIdx.x * width;
  Sum sum = 0;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) sum += Sum(input[row + i]) * Sum(input[row + i]);
  partial[threadIdx.x] = sum;
  for (int stride = kThreads / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
  }
  __syncthreads();
  const Sum scale = rsqrt(partial[0] / width + epsilon);
  for (int64_t i = threadIdx.x; i < width; i += kThreads) output[row + i] = Sum(input[row + i]) * scale * Sum(weight[i]);
}

torch::Tensor rms_norm_cuda(const torch::Tensor& input, const torch::Tensor& weight, double epsilon) {
  const c10::cuda::CUDAGuard guard(input.device());
  auto output = torch::empty_like(input);
  const int64_t width = input.size(-1);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, input.scalar_type(), "rms_norm", [&] {
    using Sum = at::acc_type<scalar_t, true>;
    rms_norm_kernel<scalar_t, Sum><<<input.numel() / width, kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        input.data_ptr<scalar_t>(), weight.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), width, epsilon);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return output;
}
