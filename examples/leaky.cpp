// torchlink build examples/leaky.cpp
// python -c "import torch, leaky; print(leaky.relu(torch.tensor([-2.0, 3.0]), 0.5))"
#include <torch/extension.h>

torch::Tensor relu(const torch::Tensor& input, double slope) {
  return torch::where(input > 0, input, input * slope);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("relu", &relu, "A leaky ReLU", pybind11::arg("input"), pybind11::arg("slope") = 0.01);
}
