// Learns which arm of a spiral a point is on, and saves the network: train [MODEL [EPOCHS]]
#include "net.h"

#include <cstdio>
#include <string>

struct Samples {
  torch::Tensor points, arms;
};

Samples generate(int64_t count) {
  auto arms = torch::randint(kArms, {count}, torch::kLong);
  auto radius = 0.1 + 0.9 * torch::rand({count});
  auto angle = arms * (2 * M_PI / kArms) + 4 * radius + 0.15 * torch::randn({count});
  return {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), arms};
}

double accuracy(Net& net, const Samples& samples) {
  torch::NoGradGuard no_grad;
  return net(samples.points).argmax(1).eq(samples.arms).to(torch::kDouble).mean().item<double>();
}

int main(int argc, char** argv) {
  std::string path = argc > 1 ? argv[1] : "spirals.pt";
  int epochs = argc > 2 ? std::stoi(argv[2]) : 15;

  torch::manual_seed(0);
  Samples training = generate(2048), test = generate(512);
  Net net;
  torch::optim::Adam optimizer(net->parameters(), 0.01);

  for (int epoch = 1; epoch <= epochs; ++epoch) {
    for (const auto& batch : torch::randperm(training.arms.size(0)).split(64)) {
      optimizer.zero_grad();
      auto scores = net(training.points.index({batch}));
      torch::nn::functional::cross_entropy(scores, training.arms.index({batch})).backward();
      optimizer.step();
    }
    if (epoch % 5 == 0) std::printf("epoch %d: accuracy %.2f\n", epoch, accuracy(net, test));
  }

  torch::save(net, path);
  std::printf("saved %s\n", path.c_str());
}
