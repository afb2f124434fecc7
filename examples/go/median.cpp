#include <ATen/ATen.h>

#include "median.h"

double tensor_median(const double* values, size_t count) {
  return at::tensor(at::ArrayRef<double>(values, count)).median().item<double>();
}
