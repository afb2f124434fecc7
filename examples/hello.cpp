// torchlink run examples/hello.cpp
#include <torch/torch.h>

#include <iostream>

int main() {
  std::cout << torch::arange(4).sum().item<int>() << '\n';
}
