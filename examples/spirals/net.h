#pragma once

#include <torch/torch.h>

constexpr int64_t kArms = 3;

// Takes points in the plane, and scores each arm of the spiral.
struct NetImpl : torch::nn::Module {
  torch::nn::Linear first{nullptr}, second{nullptr}, scores{nullptr};

  NetImpl() {
    first = register_module("first", torch::nn::Linear(2, 32));
    second = register_module("second", torch::nn::Linear(32, 32));
    scores = register_module("scores", torch::nn::Linear(32, kArms));
  }

  torch::Tensor forward(torch::Tensor points) {
    return scores(torch::relu(second(torch::relu(first(points)))));
  }
};
TORCH_MODULE(Net);
