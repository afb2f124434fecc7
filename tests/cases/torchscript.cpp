// A TorchScript module is defined, saved, loaded and run. This file adds an operator and a class.
// expect: 14 two 7
#include <torch/custom_class.h>
#include <torch/script.h>

#include <iostream>
#include <sstream>

struct Counter : torch::CustomClassHolder {
  int64_t total = 0;
  int64_t add(int64_t amount) { return total += amount; }
};

torch::Tensor twice(const torch::Tensor& x) { return x + x; }

TORCH_LIBRARY(sample, m) {
  m.def("twice(Tensor x) -> Tensor");
  m.class_<Counter>("Counter")
      .def("add", &Counter::add)
      .def_pickle([](const c10::intrusive_ptr<Counter>& counter) { return counter->total; },
                  [](int64_t total) {
                    auto counter = c10::make_intrusive<Counter>();
                    counter->total = total;
                    return counter;
                  });
}
TORCH_LIBRARY_IMPL(sample, CompositeImplicitAutograd, m) { m.impl("twice", twice); }

int main() {
  torch::jit::Module module("Sample");
  module.register_parameter("bias", torch::ones({2}), false);
  auto counter = c10::make_intrusive<Counter>();
  counter->add(3);
  module.register_attribute("counter", c10::getCustomClassType<decltype(counter)>(), counter);
  module.define(R"(
def forward(self, x, names: Dict[int, str]):
    # A comment in a raw string is not a directive.
    return (x + self.bias).sum(), names[2], self.counter.add(4)
)");
  std::stringstream stream;
  module.save(stream);
  auto loaded = torch::jit::load(stream);
  c10::Dict<int64_t, std::string> names;
  names.insert(2, "two");
  auto op = c10::Dispatcher::singleton().findSchemaOrThrow("sample::twice", "").typed<decltype(twice)>();
  auto results = loaded.forward({op.call(torch::full({2}, 3.0)), names}).toTuple()->elements().vec();
  std::cout << results[0].toTensor().item<float>() << " " << results[1].toStringRef() << " " << results[2].toInt()
            << "\n";
}
