// torchlink run translate.cpp -- MODEL_DIR ▁Hello ▁world !
#include <ctranslate2/translator.h>

#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: translate MODEL_DIR TOKEN...\n";
    return 2;
  }
  ctranslate2::Translator translator(argv[1], ctranslate2::Device::CPU);
  const std::vector<std::vector<std::string>> batch = {std::vector<std::string>(argv + 2, argv + argc)};
  const auto results = translator.translate_batch(batch);
  for (const auto& token : results[0].output()) std::cout << token << ' ';
  std::cout << '\n';
}
