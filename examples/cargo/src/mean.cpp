#include <ATen/ATen.h>

#include <cstddef>

extern "C" double tensor_mean(const double* values, std::size_t count) noexcept {
  return at::tensor(at::ArrayRef<double>(values, count)).mean().item<double>();
}
