// A custom backward pass, a hook and a second derivative.
// expect: 54 12 0
#include <iostream>

#include <torch/torch.h>

using namespace torch::autograd;
using namespace torch::indexing;

struct Cube : Function<Cube> {
  static torch::Tensor forward(AutogradContext* context, torch::Tensor x, double scale) {
    context->save_for_backward({x});
    context->saved_data["scale"] = scale;
    return x.pow(3) * scale;
  }
  static tensor_list backward(AutogradContext* context, tensor_list gradients) {
    auto x = context->get_saved_variables()[0];
    return {gradients[0] * 3 * x * x * context->saved_data["scale"].toDouble(), torch::Tensor()};
  }
};

int main() {
  auto x = torch::tensor({2.0, 3.0}, torch::requires_grad());
  x.register_hook([](torch::Tensor gradient) { return gradient * 2; });
  Cube::apply(x, 1.0).sum().backward();

  auto y = torch::full({}, 2.0, torch::requires_grad());
  auto slope = grad({y * y * y}, {y}, {}, true, true)[0];
  auto curvature = grad({slope}, {y})[0];

  torch::NoGradGuard no_grad;
  std::cout << x.grad().index({Slice(1, None)}).item<double>() << " " << curvature.item<double>() << " "
            << (x * 2).requires_grad() << "\n";
}
