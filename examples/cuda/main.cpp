// torchlink run examples/cuda/main.cpp examples/cuda/axpy.cu
#include <ATen/ATen.h>
#include <torch/cuda.h>

#include <iostream>

at::Tensor axpy(double a, const at::Tensor& x, const at::Tensor& y);

int main() {
  if (!torch::cuda::is_available()) {
    std::cout << "no GPU\n";
    return 0;
  }
  const auto x = at::randn({1000}, at::kCUDA), y = at::randn({1000}, at::kCUDA);
  const bool same = at::allclose(axpy(2, x, y), 2 * x + y);
  std::cout << (same ? "the kernel agrees with torch\n" : "the kernel is wrong\n");
  return same ? 0 : 1;
}
