#include <ATen/ATen.h>

#include <iostream>

int main() {
  const at::Tensor matrix = at::arange(4, at::kDouble).reshape({2, 2});
  std::cout << matrix.mm(matrix).trace().item<double>() << '\n';
}
