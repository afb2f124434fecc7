// torchlink build examples/cuda/module.cpp examples/cuda/axpy.cu -o kernels.so
// python -c "import torch, kernels; x = torch.ones(3).cuda(); print(kernels.axpy(2, x, x))"
#include <torch/extension.h>

at::Tensor axpy(double a, const at::Tensor& x, const at::Tensor& y);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("axpy", &axpy, "a * x + y");
}
