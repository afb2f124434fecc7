// Tells slow waves from fast ones with convolutions, an LSTM and a transformer, then saves and reloads the model.
#include <torch/torch.h>

#include <iostream>
#include <sstream>

namespace nn = torch::nn;
namespace F = torch::nn::functional;

constexpr int64_t kLength = 32, kWidth = 16, kClasses = 3;

class Waves : public torch::data::Dataset<Waves> {
 public:
  explicit Waves(int64_t count) : labels_(torch::randint(kClasses, {count}, torch::kLong)) {
    const auto time = torch::linspace(0, 6.28, kLength).unsqueeze(0);
    const auto phase = torch::rand({count, 1}) * 6.28;
    signals_ = torch::sin((3 * labels_.unsqueeze(1) + 1) * time + phase) + 0.1 * torch::randn({count, kLength});
  }
  torch::data::Example<> get(size_t index) override { return {signals_[index].unsqueeze(0), labels_[index]}; }
  torch::optional<size_t> size() const override { return labels_.size(0); }

 private:
  torch::Tensor labels_, signals_;
};

struct ResidualImpl : nn::Module {
  explicit ResidualImpl(int64_t width)
      : body(register_module(
            "body", nn::Sequential(nn::Conv1d(nn::Conv1dOptions(width, width, 3).padding(1).bias(false)),
                                   nn::BatchNorm1d(width), nn::GELU(), nn::Dropout(0.1),
                                   nn::Conv1d(nn::Conv1dOptions(width, width, 1))))) {}
  torch::Tensor forward(const torch::Tensor& x) { return torch::relu(x + body->forward(x)); }
  nn::Sequential body;
};
TORCH_MODULE(Residual);

struct ClassifierImpl : nn::Module {
  ClassifierImpl() {
    stem = register_module("stem", nn::Conv1d(nn::Conv1dOptions(1, kWidth, 5).padding(2)));
    blocks = register_module("blocks", nn::ModuleList(Residual(kWidth), Residual(kWidth)));
    memory = register_module("memory", nn::LSTM(nn::LSTMOptions(kWidth, kWidth / 2).bidirectional(true)));
    positions = register_module("positions", nn::Embedding(kLength, kWidth));
    const auto layer = nn::TransformerEncoderLayerOptions(kWidth, 2).dim_feedforward(32).activation(torch::kGELU);
    encoder = register_module("encoder", nn::TransformerEncoder(nn::TransformerEncoderOptions(layer, 2)));
    query = register_parameter("query", torch::empty({1, 1, kWidth}));
    pooling = register_module("pooling", nn::MultiheadAttention(kWidth, 2));
    norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
    head = register_module("head", nn::Linear(kWidth, kClasses));
    nn::init::xavier_uniform_(query);
  }

  torch::Tensor forward(torch::Tensor x) {
    x = stem(x);
    for (const auto& block : *blocks) x = block->as<Residual>()->forward(x);
    x = F::max_pool1d(x, F::MaxPool1dFuncOptions(2)).permute({2, 0, 1});
    x = std::get<0>(memory(x));
    x = encoder(x + positions(torch::arange(x.size(0))).unsqueeze(1));
    const auto pooled = std::get<0>(pooling(query.expand({1, x.size(1), kWidth}), x, x));
    return head(norm(pooled.index({0, torch::indexing::Ellipsis})));
  }

  nn::Conv1d stem{nullptr};
  nn::ModuleList blocks{nullptr};
  nn::LSTM memory{nullptr};
  nn::Embedding positions{nullptr};
  nn::TransformerEncoder encoder{nullptr};
  nn::MultiheadAttention pooling{nullptr};
  nn::LayerNorm norm{nullptr};
  nn::Linear head{nullptr};
  torch::Tensor query;
};
TORCH_MODULE(Classifier);

double accuracy(Classifier& model, Waves waves) {
  torch::NoGradGuard no_gradients;
  model->eval();
  const double count = *waves.size();
  auto loader = torch::data::make_data_loader<torch::data::samplers::SequentialSampler>(
      std::move(waves).map(torch::data::transforms::Stack<>()), 32);
  int64_t right = 0;
  for (const auto& batch : *loader) right += model(batch.data).argmax(1).eq(batch.target).sum().item<int64_t>();
  return right / count;
}

int main() {
  torch::manual_seed(0);
  torch::set_num_threads(1);
  Classifier model;
  auto loader = torch::data::make_data_loader(
      Waves(128).map(torch::data::transforms::Normalize<>(0, 0.7)).map(torch::data::transforms::Stack<>()),
      torch::data::DataLoaderOptions(16).drop_last(true));
  torch::optim::AdamW optimiser(model->parameters(), torch::optim::AdamWOptions(5e-3).weight_decay(0.01));
  torch::optim::StepLR schedule(optimiser, 2, 0.5);
  nn::CrossEntropyLoss loss(nn::CrossEntropyLossOptions().label_smoothing(0.05));
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (auto& batch : *loader) {
      optimiser.zero_grad();
      loss(model(batch.data.reshape({-1, 1, kLength})), batch.target).backward();
      nn::utils::clip_grad_norm_(model->parameters(), 1.0);
      optimiser.step();
    }
    schedule.step();
  }
  std::stringstream checkpoint;
  torch::save(model, checkpoint);
  Classifier restored;
  torch::load(restored, checkpoint);
  std::cout << restored->named_parameters().size() << " tensors, accuracy " << accuracy(restored, Waves(64)) << '\n';
}
