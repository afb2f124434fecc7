#include <torch/extension.h>

torch::Tensor rms_norm_cuda(const torch::Tensor& input, const torch::Tensor& weight, double epsilon);

torch::Tensor rms_norm(const torch::Tensor& input, const torch::Tensor& weight, double epsilon) {
  TORCH_CHECK(input.is_cuda() && weight.device() == input.device(), "rms_norm needs two tensors on one GPU");
  TORCH_CHECK(input.numel() > 0 && weight.numel() == input.size(-1), "the weight does not fit ", input.sizes());
  return rms_norm_cuda(input.contiguous(), weight.contiguous(), epsilon);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("rms_norm", &rms_norm, py::arg("input"), py::arg("weight"), py::arg("epsilon") = 1e-6);
}
