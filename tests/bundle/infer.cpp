// Runs the TorchScript model in argv[1] on a matrix of ones. With a second argument, it writes the model first.
#include <torch/script.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc > 2) {
    torch::jit::Module module("Linear");
    module.register_parameter("weight", torch::full({64, 64}, 0.5), false);
    module.define("def forward(self, x):\n    return torch.relu(x @ self.weight).mean()\n");
    module.save(argv[1]);
  }
  std::cout << torch::jit::load(argv[1]).forward({torch::ones({64, 64})}).toTensor().item<float>();
}
