#include <ATen/ATen.h>

#include <iostream>

int main() {
  const at::Tensor values = at::arange(1, 5, at::kDouble);
  std::cout << values.dot(values).item<double>() << '\n';
}
