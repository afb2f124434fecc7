#include <ATen/ATen.h>

#include <iostream>

int main() {
  std::cout << at::arange(3, 5, at::kDouble).norm().item<double>() << '\n';
}
